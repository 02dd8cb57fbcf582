#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The module compiles and links, with no warning, for kernels that the lab only prepares.
#
# lab-tags: host slow

# shellcheck source=selftests/lib.sh
source "$(dirname "$0")/lib.sh"

# in_tree SCRIPT [ARGUMENT]...
in_tree()
{
	"$LAB" exec --headers-only "${TREE[@]}" bash -ec "$1" in_tree "${@:2}"
}

# With no vmlinux, modpost cannot tell what the kernel exports. The source and the Rust crates can.
# shellcheck disable=SC2016 # The variables are set in the toolchain root.
exports()
{
	in_tree 'cd "$KSRC"
		grep -rhoP --include="*.[chS]" "^\s*EXPORT_\w*(SYMBOL|IPV6_MOD)\w*\(\K\w+" \
			"arch/${ARCH:-x86}" block drivers/{base,char,infiniband/core} fs/*.c fs/debugfs \
			init kernel lib mm net/{core,ipv4}
		grep -hoP "\(\K\w+" "$KDIR"/rust/exports_*_generated.h'
}

# builds MACHINE RELEASE LAB_OPTION...
# shellcheck disable=SC2016 # The variables are set in the toolchain root.
builds()
{
	local module unknown

	TREE=("${@:3}")
	make_scratch
	module=$("$LAB" build --only module --headers-only "${TREE[@]}" 2>"$SCRATCH/log") ||
		fail "$(<"$SCRATCH/log")"
	assert_no_match "$(<"$SCRATCH/log")" 'warning:'
	assert_match "$(lab_exec llvm-readelf --file-header "$module")" "Machine: +$1"
	assert_match "$(lab_exec modinfo --field vermagic "$module")" "^$2"

	exports >"$SCRATCH/exports"
	lab_exec llvm-nm --undefined-only --just-symbol-name "$module" >"$SCRATCH/imports"
	grep -q ^rdma_connect "$SCRATCH/imports"
	unknown=$(grep -vxFf "$SCRATCH/exports" "$SCRATCH/imports" | grep -vxE "$BY_MACRO" || true)
	assert_eq "$unknown" "" "what the kernel does not export"
}

# Exported under names that macros put together.
readonly BY_MACRO='__SC[KT]__.*|get_random_u(8|16|32|64)|param_(get|set|ops)_u?(int|long|short)'

test_case "Linux 7.3" builds '.*X86-64' '7\.3\.' --series 7.3
test_case "arm64" builds AArch64 '7\.2\.' --kernel arm64
run_cases
