#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Node 1, on o2ib, reaches node 2, on o2ib1, through node 3.
#
# lab-options: --nodes 3 --rails 2 --timeout 900

# shellcheck source=selftests/interop/lib.sh
source "$(dirname "$0")/lib.sh"
# shellcheck source=selftests/lib/routed.sh
source "$SELFTESTS/lib/routed.sh"

routed()
{
	routed_up "$1"
	SERVER=$(nid 2 1) traffic
	on_node 3 assert_ge "$(lnet_stat route_length)" $((64 << 20)) "the bytes forwarded"
	assert_eq "$(lnet_stat drop_count)" 0 "the messages dropped"
}

test_case "a Rust router between C nodes" routed "c c rust"
test_case "a C router between Rust nodes" routed "rust rust c"
test_case "a Rust router between Rust nodes" routed "rust rust rust"
run_cases
