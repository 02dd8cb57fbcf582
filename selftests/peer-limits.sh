#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Limits, rejects, races and timeouts, against the scripted peer.
#
# lab-options: --nodes 1
# lab-variant: rxe --provider rxe
# lab-slow-variant: debug --kernel debug --append kmemleak=on --cpus 2 --timeout 3000

# shellcheck source=selftests/lib.sh
source "$(dirname "$0")/lib.sh"
# shellcheck source=selftests/lib/peer.sh
source "$SELFTESTS/lib/peer.sh"

add_addresses 192.0.2.{11..19}

# crowd EVENT [OPTION]...
# Connections from $LOWER and the addresses after it, which stay until the peer is stopped.
crowd()
{
	peer_start "$LOWER" "$1" --stamp 1 crowd "$DRIVER" --hold 600 "${@:2}"
}

# limit NAME ADDRESSES
limit()
{
	driver_up "$1=6"
	crowd up --connections 10 --addresses "$2" --concurrency 1
	assert_fields "$(peer_output "$LOWER")" connections=6 rejected_no_resources=4
	assert_eq "$(counter limit reached)" 4 "the refusals counted"
	logged "$1 has been reached"
}

room_returns()
{
	peer_stop "$LOWER"
	wait_for 120 no_connections
	dial ping
}

max_conns()
{
	limit max_conns 10
	drive_fails "$HIGHER" 12 local_dropped --size 8
	room_returns
}

max_conns_per_peer()
{
	limit max_conns_per_peer 1
	o2ib-peer --addr "$HIGHER" connect "$DRIVER" ping
	room_returns
}

max_handshakes()
{
	driver_up max_handshakes=4 timeout=240
	crowd asked --connections 4 --addresses 4 --unconfirmed
	wait_for 60 interface_has handshakes 4
	assert_fails "why=no_resources" try_dial
	assert_eq "$(counter limit reached)" 1 "the refusals counted"
	logged "max_handshakes has been reached"
	room_returns
}

always_rejected()
{
	local requests

	driver_up timeout=4
	listen "$HIGHER" --reject conn_stale
	drive_fails "$HIGHER" 110 network_timeout --size 8

	# The first attempt, ten prompt retries, and one a second until the send's 15 s are up.
	requests=$(peer_output "$HIGHER" | grep -c ^request)
	assert_ge "$requests" 3 "the requests"
	assert_le "$requests" $((1 + 10 + 15)) "the requests"
	wait_for 60 no_connections
	interface_has peers 0
}

we_yield()
{
	driver_up timeout=600
	peer_start "$LOWER" listening connect "$DRIVER" --race serve
	drive "$LOWER" --size 70000 --count 1 --timeout 120
	assert_eq "$(peer_output "$LOWER" | grep -c why=conn_race)" 20 "the races lost"
}

they_yield()
{
	driver_up timeout=600
	listen "$HIGHER" --reject conn_race --times 20 serve
	drive "$HIGHER" --size 70000 --count 1 --timeout 120
	assert_eq "$(counter reject_received conn_race)" 20 "the races lost"
}

higher_nid_wins_at_once()
{
	driver_up
	peer_start "$HIGHER" listening connect "$DRIVER" --race serve
	drive "$HIGHER" --size 70000 --count 1
	assert_no_match "$(peer_output "$HIGHER")" rejected
}

refused()
{
	local why

	driver_up
	for why in fatal no_resources early; do
		listen "$HIGHER" --reject $why
		drive_fails "$HIGHER" 111 remote_dropped --size 8
		assert_eq "$(counter reject_received $why)" 1 "the rejects"
		peer_stop "$HIGHER"
	done
}

# times_out ERRNO HEALTH "PEER'S ARGUMENTS" [OPTION]...
times_out()
{
	local arguments

	read -ra arguments <<<"$3"
	driver_up timeout=2
	listen "$HIGHER" "${arguments[@]}"
	drive_fails "$HIGHER" "$1" "$2" "${@:4}"
	wait_for 60 no_connections
}

requests_while_loading()
{
	local round flood

	rm -f /tmp/enough
	until [[ -e /tmp/enough ]]; do
		try_dial --timeout 10 ping 2>&1 || true
	done >/tmp/answers &
	flood=$!
	defer touch /tmp/enough
	for ((round = 0; round < 6; round++)); do
		: >/tmp/answers
		insmod "$KO" ipif_name=eth0
		wait_for 120 grep -qa "done " /tmp/answers
		rmmod ko2iblnd
	done
	touch /tmp/enough
	wait $flood
}

test_case "max_conns refuses, and counts that" max_conns
test_case "max_conns_per_peer refuses that peer alone" max_conns_per_peer
test_case "max_handshakes refuses, and counts that" max_handshakes
test_case row_07_retries_back_off always_rejected
test_case row_08_we_yield_after_20_rejects we_yield
test_case row_08_we_outlast_20_rejects they_yield
test_case row_08_the_higher_nid_wins_at_once higher_nid_wins_at_once
test_case row_23_refusal refused
test_case row_23_no_answer_to_the_request times_out 110 network_timeout --silent --size 8
test_case row_23_no_answer_to_a_put times_out 103 remote_timeout stall --size 8192
test_case row_23_no_answer_to_a_get times_out 103 remote_timeout stall --op get --size 8192
test_case row_23_no_credits times_out 103 local_timeout "withhold serve" --size 8
test_case row_23_no_receive_buffer \
	times_out 5 remote_dropped "--receives 0 --rnr-retries 7 stall" --size 8
test_case row_24_requests_while_loading requests_while_loading
run_cases
