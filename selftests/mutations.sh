#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Each patch in mutations/ breaks a rule, and names the test that must notice.
#
# lab-tags: host slow

# shellcheck source=selftests/lib.sh
source "$(dirname "$0")/lib.sh"

# Indented, lest the failures that a mutation is meant to cause count as this suite's.
is_caught()
{
	"$CHECKOUT/scripts/mutate" "$1" 2>&1 | sed --unbuffered 's/^/  /'
}

for patch in "$SELFTESTS"/mutations/*.patch; do
	test_case "$(basename "$patch" .patch)" is_caught "$patch"
done
run_cases
