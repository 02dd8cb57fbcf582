#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Our shared receive queue runs dry while a peer sends. That must only slow the peer down.
#
# lab-options: --test-build

# shellcheck source=selftests/interop/lib.sh
source "$(dirname "$0")/lib.sh"
# shellcheck source=selftests/lib/dry.sh
source "$SELFTESTS/lib/dry.sh"

runs_dry()
{
	lnet_up_on_eth0 "$1" peer_credits=32
	lst_load
	barrier
	if ((NODE == 1)); then
		lst_begin "$(nid 1)" "$(nid 2)"
		lst_start -1 32 "brw write check=full size=4096"
	fi
	barrier
	on_node 2 run_dry
	barrier
	if ((NODE == 1)); then
		lst_stop
		lst_check
		lst_end
	fi
	some_traffic
	((NODE == 1)) || assert_eq "$(<"$LNET_DEBUGFS/closes")" "" "the connections that closed"
}

test_case "c sends to a dry queue" runs_dry "c rust"
test_case "rust sends to a dry queue" runs_dry "rust rust"
run_cases
