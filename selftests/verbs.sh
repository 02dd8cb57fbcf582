#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The in-kernel test of the RDMA wrappers: each kind of work request, on queue pairs of its own.
#
# lab-options: --nodes 1 --test-build
# lab-variant: rxe --provider rxe
# lab-variant: siw --provider siw
# lab-variant: debug --kernel debug --append kmemleak=on --timeout 1500
# lab-slow-variant: debug-siw --kernel debug --append kmemleak=on --provider siw

# shellcheck source=selftests/lib.sh
source "$(dirname "$0")/lib.sh"
# shellcheck source=selftests/lib/standalone.sh
source "$SELFTESTS/lib/standalone.sh"

run_in_kernel()
{
	standalone_up
	cat "$DEBUGFS/selftest" >/tmp/verbs
	assert_match "$(</tmp/verbs)" $'\n1\\.\\.18\n'
}

passed()
{
	assert_match "$(grep -w "$1" /tmp/verbs)" '^ok '
}

test_case "the in-kernel test runs" run_in_kernel
for operation in Send Write WriteWithImmediate FetchAndAdd CompareAndSwap; do
	for way in signalled unsignalled flushed; do
		test_case "$operation, $way" passed "${operation}_$way"
	done
done
test_case "a write to a dead key changes nothing" passed dead_key
test_case "destroying a queue pair hands its cookies back" passed destroyed
test_case row_26_merged_dma_segments passed merged_segments
run_cases
