#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Verified traffic with each optimization turned off. On an imitated adapter, its own counters must
# show that the optimization is used by default, and is not used then.
#
# lab-variant: mlx5 --adapter mlx5
# lab-slow-variant: plain

# shellcheck source=selftests/lib.sh
source "$(dirname "$0")/lib.sh"
# shellcheck source=selftests/lib/standalone.sh
source "$SELFTESTS/lib/standalone.sh"
# shellcheck source=selftests/lib/adapter.sh
source "$SELFTESTS/lib/adapter.sh"

readonly FEW=(ntx=32 fmr_pool_size=32)
readonly COUNTERS=(inline_sends invalidating_sends unsignalled most_sges)

traffic()
{
	local name op

	for name in ${ADAPTER:+"${COUNTERS[@]}"}; do
		imitate "$name" 0
	done
	barrier
	for op in put get; do
		intact 32 100 --op $op --size 100 --concurrency 32
		intact 4 70000 --op $op --size 70000 --offset 1
	done
	barrier
}

all_on()
{
	local name

	traffic
	for name in ${ADAPTER:+"${COUNTERS[@]}"}; do
		assert_ge "$(imitated "$name")" 3 "$name"
	done
}

# off KEY=VALUE [COUNTER VALUE]
off()
{
	traffic
	assert_fields "$(established; cat "$DEBUGFS"/{interfaces,pollers})" "$1"
	[[ -z ${ADAPTER-} || $# == 1 ]] || assert_eq "$(imitated "$2")" "$3" "$2"
}

all_signalled()
{
	local record

	traffic
	record=$(<"$DEBUGFS/interfaces")
	assert_ge "$(field "$record" completions)" "$(field "$record" work_requests)" completions
	[[ -z ${ADAPTER-} ]] || assert_eq "$(imitated unsignalled)" 0 "the unsignalled requests"
}

test_case "the defaults" with_nodes "${FEW[@]}" all_on
test_case "use_inline=0" with_nodes "${FEW[@]}" use_inline=0 off inline=0 inline_sends 0
test_case "use_srq=0" with_nodes "${FEW[@]}" use_srq=0 off srq_level=0
test_case "use_remote_invalidate=0, on one node" \
	with_nodes "${FEW[@]}" use_remote_invalidate=$((NODE - 1)) \
	off remote_invalidations=0 invalidating_sends 0
test_case "max_send_sge=1" with_nodes "${FEW[@]}" max_send_sge=1 off send_sges=1 most_sges 1
test_case "signal_all=1" with_nodes "${FEW[@]}" signal_all=1 all_signalled
test_case "bundle=0" with_nodes "${FEW[@]}" bundle=0 off bundled=0
run_cases
