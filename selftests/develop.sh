#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# "make rustdoc" and "make rust-analyzer", with the lab's kernel.
#
# lab-tags: host slow

# shellcheck source=selftests/lib.sh
source "$(dirname "$0")/lib.sh"

documents()
{
	local html=$CHECKOUT/build/doc/html/ko2iblnd

	rm -rf "$html"
	"$LAB" exec make -s -C "$CHECKOUT" rustdoc KRUSTFLAGS=-Dwarnings
	grep -q 'Flow control' "$html/proto/credits/index.html"
	test -s "$html/lnd/pool/struct.Pool.html"
}

# Its report counts the expressions that it could give no type, as it cannot without the kernel's
# crates, their macros and the bindings.
analyzes()
{
	local report

	rm -f "$CHECKOUT/rust-project.json"
	"$LAB" exec make -s -C "$CHECKOUT" rust-analyzer
	report=$(lab_exec rust-analyzer analysis-stats --only capabilities \
		--skip-{lowering,mir-stats,data-layout,const-eval} "$CHECKOUT/rust-project.json" 2>&1)
	assert_match "$report" 'exprs: [1-9][0-9]+, \?\?ty: 0 '
}

test_case "rustdoc documents the module, with no warning" documents
test_case "rust-analyzer finds the type of every expression in a wrapper" analyzes
run_cases
