#!/bin/sh
# SPDX-License-Identifier: GPL-2.0
#
# Usage: export.sh VIEW COMMAND...
#
# Runs COMMAND, which is QEMU, with the guest's root at VIEW: the toolchain root and
# what is shared with it, but without the host's processes and devices.
set -eu

view=$1
shift

mkdir -p "$view"
mount --no-mtab --rbind / "$view"
for directory in dev proc sys; do
	mount --no-mtab -t tmpfs tmpfs "$view/$directory"
done

exec "$@"
