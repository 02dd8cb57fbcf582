#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# lnet_selftest between the drivers, with every byte checked.
#
# lab-options: --timeout 1800
# lab-variant: rxe
# lab-slow-variant: mlx5 --adapter mlx5

# shellcheck source=selftests/interop/lib.sh
source "$(dirname "$0")/lib.sh"

first_to_connect()
{
	lnet_up_on_eth0 "$1"
	on_node "$2" lnet_ping "$(nid "$PEER")"
	barrier
	wait_for 30 lnet_has_connections 1
	traffic
	lnet_has_connections 1
}

# The node with more credits connects, so it has to be talked down.
# C cannot run 128 on rxe: its completion queue would be too long.
unequal_credits()
{
	local credits=(64 8)

	lnet_up_on_eth0 "$1" peer_credits="${credits[NODE - 1]}"
	traffic
	if [[ $DRIVER == rust ]]; then
		assert_match "$(<"$LNET_DEBUGFS/connections")" ' depth=8 '
	fi

	barrier
	on_node 1 lctl --net o2ib disconnect "$(nid 2)"
	wait_for 30 lnet_has_connections 0
	barrier
	on_node 2 lnet_ping "$(nid 1)"
	some_traffic
}

four_connections()
{
	lnet_up_on_eth0 "$1" conns_per_peer=4 peer_credits=32
	on_node 1 lnet_ping "$(nid 2)"
	wait_for 30 lnet_has_connections 4
	traffic
	lnet_has_connections 4
}

# The delay makes the two requests cross on the wire.
both_at_once()
{
	lnet_up_on_eth0 "$1"
	ping -c 1 "192.0.2.$PEER" >/dev/null
	shape eth0 400ms
	defer shape eth0
	dmesg --clear
	barrier
	if ! lnet_ping "$(nid "$PEER")"; then
		# Before 2.16, C's periodic check expires a message that waits for a connection (LU-16184).
		[[ $DRIVER == c ]]
		assert_fails '' lustre_is_from 2.16
		assert_match "$(dmesg)" 'Timed out tx for'
	fi
	barrier
	shape eth0
	traffic
}

# LNet parks each message, and receives it later on a thread of its own.
late_receive()
{
	lnet_up_on_eth0 "$1"
	lctl net_delay_add --source '*@o2ib' --dest "$(nid "$NODE")" --rate 8 --latency 1
	some_traffic
	assert_match "$(lctl net_delay_list 2>&1)" 'PUT[ :]+[1-9]'
}

# Without this, a pass above would mean little.
corruption_is_noticed()
{
	lnet_up_on_eth0 "rust c"
	lst_load brw_inject_errors=1000
	barrier
	on_node 1 assert_fails 'brw errors' \
		lst_session "$(nid 1)" "$(nid 2)" lst_verify 50 4 0 4096
}

shape eth0
test_case "corrupt data is noticed" corruption_is_noticed
for_each_pairing "the client connects" first_to_connect 1
for_each_pairing "the server connects" first_to_connect 2
for_each_pairing "unequal peer_credits" unequal_credits
for_each_pairing "conns_per_peer=4" four_connections
for_each_pairing "both connect at once" both_at_once
for_each_pairing "late receives" late_receive
run_cases
