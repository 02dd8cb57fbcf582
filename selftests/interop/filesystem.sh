#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# A Lustre file system in node 2's memory, mounted on node 1. Its back end is
# experimental, so each pairing has a fresh server, and C to C is the control.
#
# lab-variant: c-c --env PAIRING=c-c
# lab-variant: rust-c --env PAIRING=rust-c
# lab-variant: c-rust --env PAIRING=c-rust
# lab-variant: rust-rust --env PAIRING=rust-rust
# lab-slow-variant: mlx5-rust-c --env PAIRING=rust-c --adapter mlx5
# lab-slow-variant: mlx5-c-rust --env PAIRING=c-rust --adapter mlx5
# lab-slow-variant: mlx5-rust-rust --env PAIRING=rust-rust --adapter mlx5

# shellcheck source=selftests/interop/lib.sh
source "$(dirname "$0")/lib.sh"
# shellcheck source=selftests/lib/impair.sh
source "$SELFTESTS/lib/impair.sh"
# shellcheck source=selftests/lib/wbcfs.sh
source "$SELFTESTS/lib/wbcfs.sh"

readonly MOUNT=/mnt/lustre ORIGINAL=/dev/shm/original

mount_everything()
{
	local drivers=("${PAIRING%-*}" "${PAIRING#*-}")

	lnet_load "${drivers[NODE - 1]}" peer_credits=32
	lnet_add o2ib eth0
	if ((NODE == 2)); then
		wbcfs_serve
	else
		head -c $(((24 << 20) + 12345)) /dev/urandom >"$ORIGINAL"
	fi
	barrier
	((NODE == 1)) || return 0
	wbcfs_mount "$MOUNT"
	wait_for 120 wbcfs_is_connected
}

# assert_intact FILE [DD_OPERAND]...
# The data must really come from the server.
assert_intact()
{
	local before

	sync "$1"
	lctl set_param -n 'ldlm.namespaces.*.lru_size=clear'
	echo 3 >/proc/sys/vm/drop_caches
	before=$(lnet_stat recv_length)
	dd if="$1" bs=4M status=none "${@:2}" | cmp - "$ORIGINAL"
	assert_ge $(($(lnet_stat recv_length) - before)) $((24 << 20)) "the bytes received"
}

buffered()
{
	dd if="$ORIGINAL" of="$MOUNT/buffered" bs=100000 status=none
	assert_intact "$MOUNT/buffered"
}

direct()
{
	dd if="$ORIGINAL" of="$MOUNT/direct" bs=4M oflag=direct status=none
	assert_intact "$MOUNT/direct" iflag=direct
}

has_sent()
{
	(($(lnet_stat send_length) >= $1))
}

# The link is slowed so that the write is sure to be under way.
disconnect_in_mid_write()
{
	local writer before

	before=$(lnet_stat send_length)
	shape eth0 0ms 16mbit
	dd if="$ORIGINAL" of="$MOUNT/cut" bs=4M oflag=direct status=none &
	writer=$!
	wait_for 60 has_sent $((before + (2 << 20)))
	lctl --net o2ib disconnect "$(nid 2)"
	kill -0 "$writer" || fail "the write had ended before the disconnect"
	shape eth0
	wait "$writer"
	assert_intact "$MOUNT/cut"
}

# Small writes and reads, so that the two nodes are registering sinks all the time.
copy_in_pieces()
{
	local part

	until [[ -e /tmp/enough ]]; do
		for part in {0..7}; do
			dd if="$ORIGINAL" bs=4k skip=$((part * 16)) count=16 status=none |
				dd of="$MOUNT/pieces" bs=4k seek=$((part * 16)) iflag=fullblock oflag=direct \
					conv=notrunc status=none &
		done
		dd if="$MOUNT/direct" bs=4k count=32 iflag=direct status=none | cmp -n 128K - "$ORIGINAL"
		wait
		dd if="$MOUNT/pieces" bs=64k iflag=direct status=none | cmp -n 512K - "$ORIGINAL"
	done
}

brief_outages()
{
	local before copier writer

	before=$(queue_pairs)
	copy_in_pieces &
	copier=$!
	dd if="$ORIGINAL" of="$MOUNT/outages" bs=64k oflag=direct status=none &
	writer=$!
	outages 10 0.05
	touch /tmp/enough
	wait "$copier"
	wait "$writer"
	assert_intact "$MOUNT/outages"
	assert_eq "$(queue_pairs)" "$before" "the queue pairs"
}

if ! modinfo osd_wbcfs &>/dev/null; then
	test_case "a file system" skip "the tree has no wbcfs server"
	run_cases
	exit
fi

shape eth0
test_case "mount" mount_everything
test_case "buffered I/O" on_node 1 buffered
test_case "direct I/O" on_node 1 direct
test_case "ten outages of 50 ms" on_node 1 brief_outages
test_case "a disconnect in mid-write" on_node 1 disconnect_in_mid_write
test_case "unmount" on_node 1 umount "$MOUNT"
run_cases
