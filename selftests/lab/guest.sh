#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# What the nodes do for selftests/lab.sh. The argument names a function.
set -e

# shellcheck source=selftests/lib.sh
source "$(dirname "$0")/../lib.sh"

fail_on_node_2()
{
	if ((NODE == 2)); then
		printf 'no newline'
		exit 3
	fi
	command barrier || true
}

warn()
{
	insmod "$WARN_DIR/lab_warn.ko"
}

panic()
{
	echo c >/proc/sysrq-trigger
}

idle()
{
	touch "$SHARED/idle"
	sleep infinity
}

nap()
{
	echo asleep
	sleep 3
	echo awake
}

carrier_is()
{
	[[ $(</sys/class/net/eth0/carrier) == "$1" ]]
}

reset_and_link()
{
	assert_eq "$(</sys/class/net/eth0/operstate)" up "the link's state as the script starts"
	echo "$BOOT" >"$SHARED/boots$NODE"
	if ((NODE == 2 && BOOT == 1)); then
		touch /etc/modprobe.d/before-reset.conf
		lab-reset
	fi
	test ! -e /etc/modprobe.d/before-reset.conf
	barrier

	if ((NODE == 1)); then
		lab-link eth0 down
		wait_for 5 carrier_is 0
		assert_fails . ping -c 1 -W 1 192.0.2.2
		lab-link eth0 up
		wait_for 5 carrier_is 1
		wait_for 10 ping -q -c 1 -W 1 192.0.2.2 >/dev/null
		assert_fails 'not found' lab-link eth7 down
	fi
}

reset_over_virtiofs()
{
	assert_eq "$(findmnt --noheadings --output FSTYPE "$SHARED")" virtiofs
	# The host refuses, whatever the node mounts.
	mount -o remount,rw "$CHECKOUT"
	assert_fails 'Read-only file system' touch "$CHECKOUT/build/written-by-a-node"
	reset_and_link
}

listening()
{
	[[ $(rdma resource show cm_id) == *LISTEN* ]]
}

rdma_ping()
{
	if ((NODE == 1)); then
		rping -s -P -a 192.0.2.1 -C 3 -V &
		wait_for 30 listening
	fi
	barrier
	# siw can overlook a first message that comes while it is still accepting.
	((NODE == 1)) || wait_for 120 timeout -s KILL 15 rping -c -a 192.0.2.1 -C 3 -V
	barrier
}

round_trip_is_200_ms()
{
	assert_match "$(ping -q -c 3 -i 0.3 -W 30 "192.0.2.$((3 - NODE))")" ' 0% .* = ([0-9]+)\.'
	assert_ge "${BASH_REMATCH[1]}" 195 "the shortest round trip in ms"
}

check_topology()
{
	local peer

	assert_eq "$(</sys/devices/system/node/online)" 0-1 "NUMA nodes"
	assert_eq "$(</sys/devices/system/node/node1/cpulist)" 1 "the CPUs of NUMA node 1"
	assert_eq "$(</sys/class/net/eth1/mtu)" 1500 MTU
	assert_eq "$(</sys/class/net/spare0/operstate)" down spare0
	assert_match "$(rdma link show rdma1/1)" 'ACTIVE.* eth1'
	assert_fails 'Read-only' touch "$CHECKOUT/new-file"
	for ((peer = 1; peer <= NODES; peer++)); do
		ping -q -c 1 -W 10 "192.0.2.$peer" >/dev/null
		ping -q -c 1 -W 10 "198.51.100.$peer" >/dev/null
	done
	barrier

	if ((NODE == 1)); then
		ip link set eth0 down
		ip address add 192.0.2.101/24 dev spare0
		ip link set spare0 up
		wait_for 10 ping -q -c 1 -W 1 192.0.2.3 >/dev/null
	fi
}

"$1"
