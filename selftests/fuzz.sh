#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# A seeded run of each fuzz target. A variant gives the multiple of the quick number of inputs.
#
# lab-tags: host
# lab-variant: quick 1
# lab-slow-variant: long 20

# shellcheck source=selftests/lib.sh
source "$(dirname "$0")/lib.sh"

# After the timeout that every suite is given.
readonly FACTOR=${3:-1}

# fuzz TARGET INPUTS LENGTH
fuzz()
{
	local runs=$(($2 * FACTOR)) output

	make_scratch
	output=$(FUZZ_DIR=$SCRATCH "$CHECKOUT/scripts/fuzz" "$1" -seed=987 -runs=$runs -max_len="$3" \
		-artifact_prefix="$CHECKOUT/build/fuzz-$1-" 2>&1) || fail "$(tail -n 30 <<<"$output")"
	assert_match "$(grep DONE <<<"$output")" "#$runs.DONE +cov: [0-9]{3}"
}

test_case parser fuzz parser 300000 4096
test_case hostile fuzz hostile 50000 1024
test_case traffic fuzz traffic 4000 1024
test_case connect fuzz connect 4000 512
run_cases
