#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Each failure in the manual's table has a case named row_NN_..., in the suite that the table gives.
#
# lab-tags: host

# shellcheck source=selftests/lib.sh
source "$(dirname "$0")/lib.sh"

every_row_has_its_case()
{
	local row suite count=0

	while read -r row suite; do
		grep -Eq "test_case \"?row_$(printf %02d "$row")_" "$SELFTESTS/$suite.sh" ||
			fail "$suite.sh has no case for row $row"
		count=$((count + 1))
	done < <(sed -n 's/^| \([0-9]*\) |.*| .\([a-z-]*\). |$/\1 \2/p' \
		"$CHECKOUT/Documentation/field-failures.md")
	assert_eq $count 28 "the rows"
}

test_case "every row has its case" every_row_has_its_case
run_cases
