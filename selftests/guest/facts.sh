#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Describes a node, its adapter and what the driver makes of that, for scripts/qualify.
#
# shellcheck disable=SC2317 # in_turn calls the functions.

show()
{
	echo "\$ $*"
	"$@"
}

# One node at a time, so that the lines do not mix.
in_turn()
{
	local turn

	for ((turn = 1; turn <= NODES; turn++)); do
		((turn != NODE)) || "$@"
		barrier
	done
}

machine()
{
	show uname -srvm
	show grep PRETTY_NAME /etc/os-release
	show lscpu | grep -E '^(\$|Model name|CPU.s.|NUMA)'
	show ls /sys/class/iommu
	show grep -oE '\w*(iommu|swiotlb)\S*' /proc/cmdline
	show ethtool -i eth0
	show ibv_devinfo -v -d rdma0
	show modinfo "$KO" | grep -v ^parm
}

driver()
{
	show cat /sys/kernel/debug/ko2iblnd/{interfaces,connections,pollers,closes}
	show dmesg | grep ko2iblnd | tail -n 20
}

in_turn machine
insmod "$KO" ipif_name=eth0 || { dmesg | tail -n 5; exit 1; }
barrier
o2ibctl ping "192.0.2.$((NODE % NODES + 1))@o2ib"
status=$?
barrier
in_turn driver
exit $status
