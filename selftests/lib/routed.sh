# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Node 1, on o2ib, reaches node 2, on o2ib1, through node 3.
# Only routed_up needs the test frame.

# The default buffers of a router take more than a gigabyte.
echo 'options lnet large_router_buffers=256 small_router_buffers=4096' >/etc/modprobe.d/lnet.conf

# LNet starts to forward only after the sum of these two, which is 110 seconds by default.
start_forwarding()
{
	local parameters=/sys/module/lnet/parameters

	echo 1 | tee $parameters/{alive_router_check_interval,router_ping_timeout} >/dev/null
	dmesg --clear
	lnetctl set routing 1
	wait_for 150 is_forwarding
	# The router would take a net for dead after as long a silence.
	echo 300 >$parameters/router_ping_timeout
}

is_forwarding()
{
	[[ $(dmesg) != *'forwarding will be enabled'* || $(dmesg) == *'forwarding enabled'* ]]
}

add_routed_nets()
{
	if ((NODE == 3)); then
		lnet_add o2ib eth0
		lnet_add o2ib1 eth1
		start_forwarding
	fi
	barrier
	if ((NODE == 1)); then
		lnet_add o2ib eth0
		lnetctl route add --net o2ib1 --gateway "$(nid 3)"
	elif ((NODE == 2)); then
		lnet_add o2ib1 eth1
		lnetctl route add --net o2ib --gateway "$(nid 3 1)"
	fi
}

# routed_up DRIVERS
routed_up()
{
	lnet_up "$1"
	keep_parameter lnet alive_router_check_interval
	keep_parameter lnet router_ping_timeout
	add_routed_nets
	barrier
	on_node 1 wait_for 90 lnet_ping "$(nid 2 1)"
}
