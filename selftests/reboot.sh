#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# A node that is reset. Its script starts again, so this is a suite of the host's.
#
# lab-tags: host
# lab-variant: rxe
# lab-slow-variant: debug --kernel debug --timeout 3000

# shellcheck source=selftests/lib.sh
source "$(dirname "$0")/lib.sh"

test_case row_10_a_peer_reboots_with_full_queues lab_run "$SELFTESTS/guest/reboot.sh"
run_cases
