#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# When pollers pause. Without bundles, messages arrive one by one, as they do from a C node.
#
# lab-variant: rxe
# lab-slow-variant: mlx5 --adapter mlx5
# lab-slow-variant: siw --provider siw

# shellcheck source=selftests/lib.sh
source "$(dirname "$0")/lib.sh"
# shellcheck source=selftests/lib/standalone.sh
source "$SELFTESTS/lib/standalone.sh"

# Enough for a burst, and so few that polls find fewer on average.
readonly MANY=(--size 100 --concurrency 4)

pauses()
{
	field "$(<"$DEBUGFS/pollers")" pauses
}

# A pause leaves the completion queue unarmed, so a lost alarm would hang the run.
pauses_under_load()
{
	local round

	for ((round = 0; round < 30; round++)); do
		on_node 1 intact 2000 100 "${MANY[@]}"
		barrier
		# Either node's poller may be the one that tries.
		lab_request gather "$(pauses)"
		[[ $REPLY != *[1-9]* ]] || break
	done
	assert_match "$REPLY" '[1-9]'
	o2ibctl ping "$PEER" --timeout 60 >/dev/null
	# The peer's ping could add a pause between the two readings.
	barrier
	assert_match "$(o2ibctl stats --prometheus)" "poller_pauses_total\{[^}]*\} $(pauses)"
}

# never_pauses COUNT SIZE OPTION...
never_pauses()
{
	on_node 1 intact "$@"
	barrier
	assert_eq "$(pauses)" 0 "the pauses"
}

test_case "a busy poller pauses, and its messages arrive" with_nodes bundle=0 pauses_under_load
test_case "it does not with cq_moderation=0" \
	with_nodes bundle=0 cq_moderation=0 never_pauses 6000 100 "${MANY[@]}"
test_case "nor for one transfer at a time, though that has parts" \
	with_nodes bundle=0 never_pauses 1000 16384 --size 16384 --concurrency 1
test_case "nor for large transfers" \
	with_nodes bundle=0 never_pauses 2000 16385 --size 16385 --concurrency 4
run_cases
