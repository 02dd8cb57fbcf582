#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Whatever the transport recovers from closes no connection and fails no transfer.
#
# lab-options: --test-build
# lab-variant: rxe --provider rxe
# lab-slow-variant: siw --provider siw --env SUBSET=survive|bundle

# shellcheck source=selftests/lib.sh
source "$(dirname "$0")/lib.sh"
# shellcheck source=selftests/lib/load.sh
source "$SELFTESTS/lib/load.sh"
# shellcheck source=selftests/lib/dry.sh
source "$SELFTESTS/lib/dry.sh"

# What many sites copy from the profile for Omni-Path.
readonly DEEP=(peer_credits=128 peer_credits_hiw=64 credits=1024 concurrent_sends=256
	conns_per_peer=4)
readonly PATIENCE=120

nothing_was_lost()
{
	barrier
	stop_loads failed=0
	barrier
	assert_eq "$(closes) $(messages failed)" "0 0" "the closes and the failures"
}

# Both nodes register sinks all the time, behind sends that are not acknowledged yet. The PUTs are
# eager.
bulk_load()
{
	on_node 1 o2ibctl ping "$PEER" >/dev/null
	barrier
	load --op put --size 4096 --concurrency "$1"
	load --op get --size 16385 --concurrency "$1"
	moves
	barrier
}

all_impairments()
{
	outages 3 0.05
	outages 1 1
	lose 3 2
	reorder 1
	duplicate 1
}

survives_impairments()
{
	local before

	[[ $PROVIDER != rxe ]] || before=$(rxe_counter completer_retry_err)
	bulk_load 16
	on_node 1 all_impairments
	nothing_was_lost
	# How often either node has to retransmit is chance, but the one that loses packets must.
	[[ $PROVIDER == rxe && $NODE == 1 ]] || return 0
	assert_ge "$(rxe_counter completer_retry_err)" $((before + 1)) "the retransmissions"
}

deep_queues()
{
	bulk_load 256
	sleep 3
	# Whether the queue runs dry by itself depends on timing.
	on_node 2 run_dry
	moves
	nothing_was_lost
}

# The messages of a bundle can get no buffer, for a while.
bundles_wait()
{
	on_node 1 load --op put --size 8 --concurrency 16 --ack
	barrier
	if ((NODE == 2)); then
		moves
		inject "$(site_at lnd/cq/buffers.rs fault::check | cut -d/ -f2-)" 100000000
		wait_for 60 logged "injecting a fault"
		sleep 2
		tune fail_count 0
		moves
	fi
	nothing_was_lost
}

allow_impairing
for bundle in 1 0; do
	test_case "connections survive outages, loss, reordering and duplication, bundle=$bundle" \
		with_nodes peer_credits=32 concurrent_sends=64 bundle=$bundle survives_impairments
done
test_case "deep queues lose nothing when the receive queue runs dry" with_nodes "${DEEP[@]}" deep_queues
for srq in 1 0; do
	test_case "a bundle waits for buffers, use_srq=$srq" with_nodes peer_credits=16 use_srq=$srq bundles_wait
done
run_cases
