#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Node 1, on o2ib, reaches node 2, on o2ib1, through node 3.
#
# lab-options: --nodes 3 --rails 2 --timeout 900

# shellcheck source=selftests/interop/lib.sh
source "$(dirname "$0")/lib.sh"

echo 'options lnet large_router_buffers=256 small_router_buffers=4096' >/etc/modprobe.d/lnet.conf

route_is_up()
{
	[[ $(lnetctl route show -v | yaml_value state) == up ]]
}

routed()
{
	lnet_up "$1"
	if ((NODE == 3)); then
		lnet_add o2ib eth0
		lnet_add o2ib1 eth1
		lnetctl set routing 1
	fi
	barrier
	if ((NODE == 1)); then
		lnet_add o2ib eth0
		lnetctl route add --net o2ib1 --gateway "$(nid 3)"
	elif ((NODE == 2)); then
		lnet_add o2ib1 eth1
		lnetctl route add --net o2ib --gateway "$(nid 3 1)"
	fi
	((NODE == 3)) || wait_for 90 route_is_up

	SERVER=$(nid 2 1) traffic
	on_node 3 assert_ge "$(lnet_stat route_length)" $((64 << 20)) "the bytes forwarded"
	assert_eq "$(lnet_stat drop_count)" 0 "the messages dropped"
}

test_case "a Rust router between C nodes" routed "c c rust"
test_case "a C router between Rust nodes" routed "rust rust c"
test_case "a Rust router between Rust nodes" routed "rust rust rust"
run_cases
