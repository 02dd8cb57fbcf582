#!/bin/sh
# SPDX-License-Identifier: GPL-2.0
#
# Usage: enter.sh ROOT SCRIPT [TREE]
#
# Runs /srv/SCRIPT in ROOT, with TREE read-only at /mnt. No process or mount outlives it: DKMS
# leaves a "sleep" behind that holds apt's terminal, and /dev/pts could not be unmounted.
set -eu

# shellcheck disable=SC2016 # For the inner shell.
exec unshare --mount --pid --fork --kill-child sh -ec '
	mount --no-mtab -t proc proc "$1/proc"
	[ -z "${3:-}" ] || mount --no-mtab --bind --read-only "$3" "$1/mnt"
	chroot "$1" env -i --chdir=/srv PATH=/usr/sbin:/usr/bin bash "$2"' enter "$@"
