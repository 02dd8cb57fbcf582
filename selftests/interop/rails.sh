#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Two rails, one of which fails; and what LNet hears of failures.
#
# lab-options: --rails 2 --timeout 1200
# lab-variant: rust-rust --env KO2IBLND_PAIRINGS=rust-rust
# lab-variant: rust-c --env KO2IBLND_PAIRINGS=rust-c
# lab-variant: c-rust --env KO2IBLND_PAIRINGS=c-rust

# shellcheck source=selftests/interop/lib.sh
source "$(dirname "$0")/lib.sh"

sends_on()
{
	lnet_net_value "$1" send_count
}

has_sent_on()
{
	(($(sends_on "$1") >= $2))
}

# wait_for_traffic NET
wait_for_traffic()
{
	wait_for 120 has_sent_on "$1" $(($(sends_on "$1") + 30))
}

# An adapter loses the packets that have no cable, but Linux refuses them, and rxe then fails their
# queue pair: for good, if it is the one of all handshakes. The filter loses them first.
pull_cable()
{
	defer plug_cable
	tc filter add dev eth1 egress protocol ip u32 match u32 0 0 action trap
	lab-link eth1 down
}

plug_cable()
{
	lab-link eth1 up
	wait_for_link eth1
	tc filter del dev eth1 egress
}

# The delay keeps messages in flight on both rails, and leaves the CPU some time for this script.
flap_under_load()
{
	local stalled interface

	for interface in eth0 eth1; do
		shape "$interface" 50ms
		defer shape "$interface"
	done
	lst_begin "$(nid 1)" "$(nid 2)"
	lst_start -1 8 "brw read check=full size=64K" "brw write check=full size=64K"
	wait_for_traffic o2ib
	wait_for_traffic o2ib1

	pull_cable
	wait_for 30 lnet_net_is o2ib1 status down
	wait_for_traffic o2ib
	stalled=$(lnet_net_value o2ib1 put)
	wait_for_traffic o2ib
	assert_eq "$(lnet_net_value o2ib1 put)" "$stalled" "the PUTs on the dead rail"

	plug_cable
	wait_for 30 lnet_net_is o2ib1 fatal_error 0
	# With some releases, C goes on showing the rail as down while it uses it.
	[[ $DRIVER == c ]] || wait_for 30 lnet_net_is o2ib1 status up
	wait_for_traffic o2ib1
	lst_stop
	lst_end
}

# A message that is never finalized keeps its credit, and is named when LNet stops. LNet frees a
# finalized one, so a second finalize returns a credit too many or trips an assertion.
rail_fails()
{
	dmesg --clear
	lnet_up "$1" timeout=5
	leave_old_c_running
	set_parameter lnet lnet_transaction_timeout 15
	lnet_add o2ib eth0
	lnet_add o2ib1 eth1
	lst_load rpc_timeout=15
	barrier
	on_node 1 lnetctl discover "$(nid 2)" >/dev/null
	on_node 1 flap_under_load
	barrier
	wait_for 120 lnet_is_idle
	some_traffic
	barrier
	lnet_unload
	assert_no_match "$(dmesg)" 'Bad magic|is corrupted|active msg on exit'
}

# Node 1 has our driver, and node 2 has C.
link_state()
{
	lnet_up "rust c"
	pull_cable
	wait_for 30 grep -qx 0 /sys/class/net/eth1/carrier
	lnet_add o2ib eth0
	lnet_add o2ib1 eth1
	assert_eq "$(lnet_net_value o2ib1 fatal_error)" 1
	assert_eq "$(lnet_net_value o2ib fatal_error)" 0
	plug_cable
	wait_for 30 lnet_net_is o2ib1 fatal_error 0

	# Before that, C does not watch addresses.
	if ((NODE == 1)) || lustre_is_from 2.16; then
		ip address del "198.51.100.$NODE/24" dev eth1
		defer ip address replace "198.51.100.$NODE/24" dev eth1
		wait_for 30 lnet_net_is o2ib1 fatal_error 1
		ip address add "198.51.100.$NODE/24" dev eth1
		wait_for 30 lnet_net_is o2ib1 fatal_error 0
	fi
	on_node 1 wait_for 30 lnet_net_is o2ib1 status up
	barrier
	wait_for 60 lnet_ping "$(nid "$PEER" 1)"
}

health_counters()
{
	lnetctl stats show | grep -E '(local|remote|network)_.*: [0-9]'
}

# blame NID
# Both drivers must give the same health status to a ping that fails. Sets RISEN to the names of
# the counters that rose. They are not reset first: that would also zero the count of messages,
# which then stays below zero if LNet was pinging an interface to recover it.
blame()
{
	local before

	before=$(health_counters)
	assert_fails . lnet_ping "$1"
	wait_for 60 lnet_is_idle
	RISEN=$(health_counters | awk -F: 'NR == FNR { old[$0]; next } !($0 in old) { print $1 }' \
		<(echo "$before") -)
	assert_ne "$RISEN" "" "the list of health counters"
	assert_nodes_agree "$RISEN" "the list of health counters"
}

health_statuses()
{
	lnet_up "rust c"
	lnet_add o2ib eth0
	lnet_add "o2ib$NODE" eth1
	barrier
	# Nobody has this address.
	blame "$(nid 9)"
	# The peer listens there, but is on another net.
	blame "198.51.100.$PEER@o2ib$NODE"
	# Lustre's own tests have the driver make errors up.
	lctl net_drop_add --source "$(nid "$NODE")" --dest "$(nid "$PEER")" --rate 1 -e local_timeout
	blame "$(nid "$PEER")"
	assert_match "$RISEN" local_timeout
}

# Only LNet's debug log tells a notice apart from the failure of a message.
was_notified()
{
	[[ $(lctl debug_kernel) == *"$(nid 1) notifying $(nid 2): down"* ]]
}

peer_goes_down()
{
	lnet_up_on_eth0 "$1"
	on_node 1 lnet_ping "$(nid 2)"
	barrier
	on_node 2 lnetctl net del --net o2ib
	barrier
	((NODE == 1)) || return 0
	wait_for 30 lnet_has_connections 0
	lctl set_param -n debug=+net
	defer lctl set_param -n debug=-net
	lctl clear
	assert_fails . lnet_ping "$(nid 2)"
	wait_for 30 was_notified
}

shape eth0
shape eth1
tc qdisc add dev eth1 clsact
if [[ $KO2IBLND_PAIRINGS == rust-c ]]; then
	test_case "the link-fatal flag" link_state
	test_case "health statuses" health_statuses
fi
for_each_pairing "a peer-down notice" peer_goes_down
for_each_pairing "a rail fails and returns under load" rail_fails
run_cases
