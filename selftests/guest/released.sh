#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The nodes of released.sh. Node 1 runs $KO_RELEASED.

# shellcheck source=selftests/lib.sh
source "$(dirname "$0")/../lib.sh"
# shellcheck source=selftests/lib/load.sh
source "$SELFTESTS/lib/load.sh"

((NODE == 2)) || KO=$KO_RELEASED

is_counted()
{
	assert_ge "$(field "$(<"$DEBUGFS/interfaces")" "$1")" 1 "$1"
}

# traffic CONNECTING_NODE
traffic()
{
	local op size

	standalone_up peer_credits=32
	on_node "$1" o2ibctl ping "$PEER"
	barrier
	for op in put get; do
		for size in 1 3976 3977 70000 1M; do
			bench --op $op --size $size --offset 123 --count 20 --concurrency 4 --verify
		done
		bench --op $op --size 160 --count 1000 --concurrency 32 --verify
	done
	barrier
	assert_fields "$(<"$DEBUGFS/connections")" extended=1
	is_counted bundled
	is_counted remote_invalidations
}

# renewal RENEWING_NODE
renewal()
{
	standalone_up peer_credits=32
	on_node "$1" o2ibctl ping "$PEER"
	barrier
	PATIENCE=60 load --op put --size 20000 --concurrency 8
	PATIENCE=60 load --op get --size 160 --concurrency 8
	sleep 1
	on_node "$1" tune queue_depth 12
	wait_for 60 grep -q 'state=established.* depth=12 ' "$DEBUGFS/connections"
	barrier
	stop_loads failed=0
	barrier
	assert_no_match "$(grep -E 'event=close' "$DEBUGFS/closes" |
		grep -vE 'reason=(renewed|peer_closed|rejected) ' || true)" . "the other closes"
}

test_case "the release connects: verified traffic, in bundles both ways" traffic 1
test_case "today's driver connects: the same" traffic 2
test_case "the release renews under load, and no transfer fails" renewal 1
test_case "today's driver does the same" renewal 2
run_cases
