#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# A suite that goes wrong on purpose, for selftests/lab.sh. It must report:
#
#> KTAP version 1
#> 1..8
#> not ok 1 an assertion # failed on node 2
#> ok 2 clean-up ran in reverse
#> not ok 3 a barrier that is never reached # failed on node 1 2
#> not ok 4 a command with the status of a skip # failed on node 1
#> ok 5 a skip # SKIP
#> not ok 6 a failing clean-up # failed on node 2
#> not ok 7 a killed case # failed on node 1
#> ok 8 still in step

# shellcheck source=selftests/lib.sh
source "$(dirname "$0")/../lib.sh"

note()
{
	printf '%s' "$1" >>/tmp/notes
}

assertion()
{
	defer note first
	defer note second
	on_node 2 assert_eq 41 42 answer
}

cleaned_up()
{
	assert_eq "$(</tmp/notes)" secondfirst
}

missed_barrier()
{
	on_node 1 false
	barrier
	echo "not reached"
}

killed()
{
	on_node 1 kill -KILL "$BASHPID"
}

test_case "an assertion" assertion
test_case "clean-up ran in reverse" cleaned_up
test_case "a barrier that is never reached" missed_barrier
test_case "a command with the status of a skip" on_node 1 sh -c "exit $KSFT_SKIP"
test_case "a skip" on_node 2 skip "as a test"
test_case "a failing clean-up" on_node 2 defer false
test_case "a killed case" killed
test_case "still in step" barrier
run_cases
