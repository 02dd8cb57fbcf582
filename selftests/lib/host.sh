# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# The part of the frame for suites that run on the host and start the lab
# themselves. Such a suite's arguments are the lab options of its variant.

LAB=$CHECKOUT/scripts/lab
LAB_OPTIONS=("$@")

# lab_run [OPTION]... SCRIPT [ARGUMENT]...
lab_run()
{
	"$LAB" run "${LAB_OPTIONS[@]}" "$@"
}

# lab_exec COMMAND [ARGUMENT]...
# Runs a program of the toolchain root, such as tshark.
lab_exec()
{
	"$LAB" exec --no-kernel "$@"
}

# Creates $SCRATCH, an empty directory that lasts as long as the case.
make_scratch()
{
	mkdir -p "$CHECKOUT/build"
	SCRATCH=$(mktemp -d "$CHECKOUT/build/scratch.XXXXXX")
	defer rm -rf "$SCRATCH"
}

hunts_leaks()
{
	false
}

_gather()
{
	REPLY=$1
}

_report()
{
	echo "$1"
}
