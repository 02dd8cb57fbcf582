#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# A node with the first release, built from this repository's history, beside a node of today's.
#
# lab-tags: host slow

# shellcheck source=selftests/lib.sh
source "$(dirname "$0")/lib.sh"

readonly RELEASE=e3eec89 TREE=$CHECKOUT/build/released

beside_the_release()
{
	git -C "$CHECKOUT" cat-file -e $RELEASE || skip "this needs the repository's history"
	mkdir -p "$TREE"
	git -C "$CHECKOUT" archive $RELEASE | tar -x -C "$TREE"
	# shellcheck disable=SC2016 # $KDIR is set in the toolchain root.
	"$LAB" exec sh -c 'make -s -C "$KDIR" M="$0" MO="$0/output" modules' "$TREE"
	lab_run --env "KO_RELEASED=$TREE/output/ko2iblnd.ko" "$SELFTESTS/guest/released.sh" 2>&1 |
		sed --unbuffered 's/^/  /'
}

test_case "the release and today's driver work together" beside_the_release
run_cases
