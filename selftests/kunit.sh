#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The KUnit suites of os/ and rdma/, which run when a test build is loaded.
#
# lab-options: --nodes 1 --test-build --append 'kunit.enable=1 kunit.autorun=1'
# lab-variant: rxe --provider rxe
# lab-slow-variant: siw --provider siw
# lab-slow-variant: debug --kernel debug --append kmemleak=on

# shellcheck source=selftests/lib.sh
source "$(dirname "$0")/lib.sh"
# shellcheck source=selftests/lib/standalone.sh
source "$SELFTESTS/lib/standalone.sh"

run_in_kernel()
{
	[[ $(modinfo --field kernel_crate "$KO") == in-tree ]] || skip "the stand-in has no KUnit"
	standalone_up
	dmesg --notime >/tmp/kunit
	assert_no_match "$(</tmp/kunit)" 'FAILED|not ok'
}

passed()
{
	[[ -e /tmp/kunit ]] || skip "the suites did not run"
	grep -qE "^ *ok [0-9]+ $1\$" /tmp/kunit
}

test_case "the suites run" run_in_kernel
while read -r name; do
	test_case "${name//_/ }" passed "$name"
done < <(sed -n '/#\[test\]/{n; s/^ *fn \(\w*\).*/\1/p}' "$CHECKOUT"/rust/{os,rdma}/kunit.rs)
run_cases
