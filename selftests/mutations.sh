#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Each patch in mutations/ breaks a rule, and names the test that must notice.
#
# lab-tags: host slow

# shellcheck source=selftests/lib.sh
source "$(dirname "$0")/lib.sh"

for patch in "$SELFTESTS"/mutations/*.patch; do
	test_case "$(basename "$patch" .patch)" "$CHECKOUT/scripts/mutate" "$patch"
done
run_cases
