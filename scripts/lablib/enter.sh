#!/bin/sh
# SPDX-License-Identifier: GPL-2.0
#
# Usage: enter.sh ROOT CWD [PATH]... -- COMMAND...
#
# Runs COMMAND in ROOT, where each PATH of the host appears under its own name.
# The caller provides a private mount namespace, so nothing needs unmounting.
set -eu

root=$1
cwd=$2
shift 2

mount --no-mtab -t tmpfs tmpfs "$root/tmp"
while [ "$1" != -- ]; do
	if [ ! -e "$root$1" ]; then
		mkdir -p "$root${1%/*}"
		if [ -d "$1" ]; then mkdir -p "$root$1"; else : >"$root$1"; fi
	fi
	mount --no-mtab --rbind "$1" "$root$1"
	shift
done
shift

exec chroot "$root" env --chdir="$cwd" "$@"
