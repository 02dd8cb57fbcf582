#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# $CROWD connections from the scripted peer, which then stops answering.
#
# lab-options: --nodes 1
# lab-variant: hundreds --env CROWD=200
# lab-slow-variant: thousands --env CROWD=2000 --memory 4G --timeout 1800

# shellcheck source=selftests/lib.sh
source "$(dirname "$0")/lib.sh"
# shellcheck source=selftests/lib/peer.sh
source "$SELFTESTS/lib/peer.sh"
# shellcheck source=selftests/lib/terminal.sh
source "$SELFTESTS/lib/terminal.sh"

add_addresses 192.0.2.{11..29}
ulimit -n 65536

crowd_up()
{
	insmod "$KO" ipif_name=eth0 timeout=600
	PATIENCE=900 peer_start "$LOWER" up --timeout 600 crowd "$DRIVER" --hold 3600 \
		--connections "$CROWD" --addresses 20
	wait_for 120 interface_has conns "$CROWD"
	interface_has peers 20
	kill -STOP "$(<"/tmp/peer-$LOWER.pid")"
	defer kill -KILL "$(<"/tmp/peer-$LOWER.pid")"
}

# A reader that pauses in the middle of the file holds nothing up.
is_listed_whole()
{
	local listing

	exec {listing}<"$DEBUGFS/connections"
	read -r -u $listing
	o2ib-peer --addr "$HIGHER" connect "$DRIVER" put:70000 get:70000
	assert_eq "$(grep -c 'state=established .* latency_p99_us=[0-9]*$' <&$listing)" \
		$((CROWD - 1)) "the other lines"
	assert_eq "$(o2ibctl peers --json | grep -o '"peer":' | wc -l)" 20 "the peers"
}

top_scrolls_and_filters()
{
	in_terminal 12 'o2ibctl top --sort nid'
	wait_for 60 shows "eth0 +$DRIVER@o2ib +up +20 .*CREDITS.192.0.2.10@.*Rows 1-4 of 20"
	tmux send-keys Down NPage
	wait_for 60 shows 'CREDITS.192.0.2.15@.*Rows 6-9 of 20'
	tmux send-keys End
	wait_for 60 shows '192.0.2.29@.*Rows 17-20 of 20'
	tmux send-keys / 2 . 2 3 Enter
	wait_for 60 shows 'CREDITS.192.0.2.23@.*Rows 1-1 of 1 +Filter: 2.23'
}

# The times are for reading, and decide nothing.
is_summed_up()
{
	local TIMEFORMAT='took %R s'

	time assert_match "$(o2ibctl stats)" "$CROWD connections: see o2ibctl peers"
	time o2ibctl stats --json >/tmp/stats.json
	assert_eq "$(grep -o '"role":' /tmp/stats.json | wc -l)" "$CROWD" "the connections in JSON"
	time assert_match "$(o2ibctl top)" 'Peers: 20 '
	time assert_match "$(o2ibctl stats --prometheus)" "ko2iblnd_connections[^ ]* $CROWD"
}

# No disconnect is answered.
unloads()
{
	local start=$SECONDS

	rmmod ko2iblnd
	echo "rmmod took $((SECONDS - start)) s"
	# One unanswered disconnect takes the CM over a minute to give up on.
	assert_le $((SECONDS - start)) $((30 + CROWD / 50)) "the seconds of rmmod"
}

come_and_go()
{
	crowd_up
	is_summed_up
	top_scrolls_and_filters
	is_listed_whole
	unloads
}

test_case "$CROWD connections are listed whole, and don't hold rmmod up" come_and_go
run_cases
