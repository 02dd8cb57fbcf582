#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The module's stack frames. A kernel's stack is 16 KiB, and Lustre calls in deep. With --lustre,
# this measures the build for LNet.
#
# lab-tags: host
# lab-variant: in-tree
# lab-variant: compat --kernel debian-6.12

# shellcheck source=selftests/lib.sh
source "$(dirname "$0")/lib.sh"

# The functions that never run while a message is sent, received or completed. Any other counts as
# one that does.
readonly COLD='::(debugfs|walk|control)::|::(new|open|tear_down|destroy|start)(::<.*)?$|init_module|_init$'

# Adds up each function's return address, pushes and reservations. The kernel's checkstack.pl counts
# a reservation again for every return.
# shellcheck disable=SC2016 # For awk.
readonly ADD_UP='
	function report() { if (name) print size, name }
	/^[0-9a-f]+ <.*>:$/ { report(); name = substr($0, 19, length($0) - 20); size = 8 }
	$2 == "push" { size += 8 }
	$2 ~ /^(sub|add)$/ && match($3, /^\$(0x[0-9a-f]+),%rsp$/, bytes) {
		# To reserve 128 bytes, compilers add -128.
		if (length(bytes[1]) < 18)
			size += $2 == "sub" ? strtonum(bytes[1]) : 0
		else if ($2 == "add")
			size += 128
	}
	END { report() }'

# Sets $FRAMES to lines of a size and a function.
measure()
{
	local options=() module

	set -- "${LAB_OPTIONS[@]}"
	while (($#)); do
		[[ $1 == --timeout ]] || options+=("$1" "$2")
		shift 2
	done
	module=$("$LAB" build --only module "${options[@]}")
	FRAMES=$(lab_exec objdump --disassemble --demangle --no-show-raw-insn "$module" |
		lab_exec gawk "$ADD_UP")
	assert_match "$FRAMES" $'\n''[0-9]{3} [^[:cntrl:]]*::receive_one' "the frames that were found"
}

# above BYTES
above()
{
	awk -v limit="$1" '$1 > limit' <<<"$FRAMES"
}

within_limits()
{
	measure
	assert_eq "$(above 2048)" "" "the frames above 2 KiB"
	assert_eq "$(above 1024 | grep -Ev "$COLD" || true)" "" "the data path's frames above 1 KiB"
}

test_case "no frame is above 1 KiB on the data path, or 2 KiB elsewhere" within_limits
run_cases
