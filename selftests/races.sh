#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Races between sends, completions and closing connections, each with its window held open.
#
# lab-options: --test-build
# lab-variant: rxe --provider rxe
# lab-variant: siw --provider siw --env SUBSET=invalidation
# lab-slow-variant: debug --kernel debug --append kmemleak=on --cpus 2 --timeout 1500

# shellcheck source=selftests/lib.sh
source "$(dirname "$0")/lib.sh"
# shellcheck source=selftests/lib/load.sh
source "$SELFTESTS/lib/load.sh"
# shellcheck source=selftests/lib/stall.sh
source "$SELFTESTS/lib/stall.sh"

readonly FEW=(ntx=8 fmr_pool_size=8)

connect()
{
	on_node 1 o2ibctl ping "$PEER" >/dev/null
	barrier
}

# Node 1 hears of it by a CM event.
node_2_restarts()
{
	barrier
	if ((NODE == 2)); then
		rmmod ko2iblnd
		insmod "$KO" ipif_name=eth0 "${FEW[@]}"
	fi
	barrier
}

send_while_disconnecting()
{
	connect
	on_node 1 stall disconnect
	node_2_restarts
	((NODE == 1)) || return 0
	await_stall
	assert_fields "$(<"$DEBUGFS/interfaces")" peers=0
	intact 4 20000 --size 20000 --bare
	resume
}

# send_meets_close OP SIZE
send_meets_close()
{
	local sender

	connect
	if ((NODE == 1)); then
		stall send
		intact 1 "$2" --op "$1" --size "$2" --bare &
		sender=$!
		await_stall
	fi
	node_2_restarts
	((NODE == 1)) || return 0
	wait_for 60 no_connections
	resume
	wait "$sender"
}

# Requests that node 2 keeps have all the regions, and the pool can't grow.
waiter_meets_close()
{
	local sender

	((NODE == 1)) || return 0
	PATIENCE=120 load --size 20000 --concurrency 8 --late 60000
	wait_for 60 pool_has mr free -eq 2
	abandon_loads
	tune test_grow_delay_ms 600000
	intact 1 20000 --size 20000 --bare --timeout 120 &
	sender=$!
	wait_for 60 pool_has mr sleepers -eq 1

	# The next post, of a keepalive, fails.
	inject "$(sites ^rdma/requests.rs)"
	tune keepalive 1
	wait "$sender"
	assert_eq "$(counter close local)" 1 "the connections closed"
}

closed_while_established()
{
	((NODE == 1)) || return 0
	tune test_close_established 1
	intact 8 20000 --size 20000 --concurrency 8 --bare
	assert_eq "$(counter close requested)" 1 "the connections closed"
}

has_queue_pairs()
{
	[[ $(rdma resource show qp | grep -cw RC) == "$1" ]]
}

# A completion may point to its queue pair, so that must stay until the poller has seen it.
teardown_awaits_the_poller()
{
	connect
	if ((NODE == 1)); then
		stall poll
		assert_fails . o2ibctl ping "$PEER" --timeout 1
		await_stall
	fi
	node_2_restarts
	((NODE == 1)) || return 0
	wait_for 60 counter_is close peer_closed 1
	# Twice what it gives the flush.
	sleep 4
	has_queue_pairs 1
	resume
	wait_for 60 has_queue_pairs 0
}

# A GET_DONE invalidates its key before the registration is known to have completed. On siw that
# may have been before it ran, so the key is invalidated again. A keepalive brings the completion.
early_invalidation()
{
	local local=0 remote=2

	((NODE == 1)) || return 0
	o2ibctl ping "$PEER" >/dev/null
	intact 1 20000 --op get --size 20000 --bare
	assert_fields "$(<"$DEBUGFS/interfaces")" local_invalidations=0 remote_invalidations=1

	sleep 1
	tune test_unsignalled 1
	tune keepalive 3
	intact 1 20000 --op get --size 20000 --bare
	[[ $PROVIDER != siw ]] || local=1 remote=1
	assert_fields "$(<"$DEBUGFS/interfaces")" local_invalidations=$local remote_invalidations=$remote
}

test_case "a send passes a connection that is disconnecting" \
	with_nodes "${FEW[@]}" send_while_disconnecting
for transfer in "put 8" "put 20000" "get 20000"; do
	# shellcheck disable=SC2086 # Two words.
	test_case "a $transfer that its connection refuses takes another" \
		with_nodes "${FEW[@]}" send_meets_close $transfer
done
test_case "so does one that was waiting for a pool" with_nodes "${FEW[@]}" peer_credits=16 waiter_meets_close
test_case "sends wait for the next connection if one closes as it is established" \
	with_nodes "${FEW[@]}" conns_per_peer=2 closed_while_established
test_case "a queue pair outlives its completions" with_nodes "${FEW[@]}" teardown_awaits_the_poller
test_case "an early invalidation is believed, except on siw" \
	with_nodes "${FEW[@]}" bundle=0 early_invalidation
run_cases
