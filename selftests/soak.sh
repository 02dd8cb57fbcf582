#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# lab-tags: host slow

# shellcheck source=selftests/lib.sh
source "$(dirname "$0")/lib.sh"

test_case "half an hour of disturbed traffic" "$CHECKOUT/scripts/soak"
run_cases
