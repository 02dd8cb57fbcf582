#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# An imitated mlx5 whose firmware has low limits, whose queues fail, or that fails as a whole.
#
# lab-options: --adapter mlx5 --cpus 2
# lab-variant: swiotlb --dma swiotlb
# lab-slow-variant: debug --dma swiotlb --kernel debug --append kmemleak=on --timeout 1800

# shellcheck source=selftests/lib.sh
source "$(dirname "$0")/lib.sh"
# shellcheck source=selftests/lib/load.sh
source "$SELFTESTS/lib/load.sh"
# shellcheck source=selftests/lib/adapter.sh
source "$SELFTESTS/lib/adapter.sh"

readonly FEW=(ntx=32 fmr_pool_size=32)

# refused PAGES REGEX [PARAMETER]...
refused()
{
	imitate mr_pages "$1"
	dmesg --clear
	assert_fails 'No such device' insmod "$KO" ipif_name=eth0 "${@:3}"
	logged "cannot use interface eth0 .*: its RDMA device $2"
}

# small_entries BYTES SGES INLINE
small_entries()
{
	imitate wqe_size "$1"
	intact 2 1048576 --size 1M
	assert_fields "$(established)" "send_sges=$2" "inline=$3"
}

srq_follows_credits()
{
	on_node 1 o2ibctl ping "$PEER" >/dev/null
	wait_for 60 interface_has conns 6
	assert_fields "$(<"$DEBUGFS/pollers")" srq_level=258 srq_ceiling=$((6 * 258))
}

pollers_are()
{
	[[ $(grep -c . "$DEBUGFS/pollers") == "$1" ]]
}

# The second CPU would get a queue of its own.
no_second_cq()
{
	((NODE == 1)) || return 0
	tune fail_skip 1
	inject "$(site_at rdma/cq.rs 'created(||')" 100
	o2ibctl ping "$PEER" >/dev/null
	wait_for 60 interface_has conns 4
	pollers_are 1
	assert_eq "$(closes)" 0 "the attempts that failed"
}

# queue_fails EVENT WORDS
# Only one node connects, so that each of the two connections gets a CQ and an SRQ of its own.
queue_fails()
{
	on_node 1 o2ibctl ping "$PEER" >/dev/null
	wait_for 60 interface_has conns 2
	barrier
	survives on_node 1 fail_one_by_one "$@"
}

fail_one_by_one()
{
	raise "$1"
	wait_for 60 pollers_are 1
	logged "$2 has failed: closing its 1 connections"
	assert_match "$(<"$DEBUGFS/closes")" "reason=queue_error detail=\"$2 has failed"
	counter_is adapter "$1" 1
	assert_eq "$(closes)" 1 "the connections closed"
	interface_has conns 1

	raise "$1"
	wait_for 60 counter_is close queue_error 2
	counter_is adapter late_flush 0
}

device_fails()
{
	((NODE == 1)) || return 0
	raise device_fatal
	defer raise port_active
	wait_for 60 interface_has device none
	interface_has link down
	# A query of the port can fail before the event arrives.
	logged "eth0 is (still )?unusable: its RDMA device has reported a fatal error"
	counter_is adapter fatal 1
	assert_fails '"cause":"device_gone"' o2ibctl ping "$PEER" --json
	raise port_active
	wait_for 60 interface_has link up
}

# Its queues are dead all the same.
device_fails_briefly()
{
	((NODE == 1)) || return 0
	raise device_fatal
	raise port_active
	wait_for 60 counter_is adapter fatal 1
}

# renewed_without_events DEPTH
renewed_without_events()
{
	o2ibctl ping "$PEER" >/dev/null
	wait_for 60 interface_has conns 8
	tune queue_depth "$1"
	wait_for 60 no_connections
}

lost_events()
{
	((NODE == 1)) || return 0
	imitate lose_last_wqe Y
	renewed_without_events 9
	counter_is adapter late_flush 8
	sleep 2
	pollers_are 1
	renewed_without_events 10
	wait_for 60 pollers_are 0
	intact 4 70000 --size 70000
}

test_case "a device without fast registration is refused" refused 0 "has no fast memory registration"
test_case "so is one with small MRs" refused 128 "registers 128 pages at most, and LNet needs 256"
test_case "so is one with short queues" refused -1 "has queues of 4 slots" test_max_qp_wr=4
test_case "the entries that mlx5 reports do not fit 512 bytes" \
	with_nodes "${FEW[@]}" max_send_sge=30 small_entries 512 22 288
test_case "nor 192" with_nodes "${FEW[@]}" small_entries 192 2 0
test_case "the shared receive queue follows the credits" \
	with_nodes "${FEW[@]}" peer_credits=128 conns_per_peer=6 nscheds=1 srq_follows_credits
test_case "connections share a CQ if no other can be made" \
	with_nodes "${FEW[@]}" conns_per_peer=4 no_second_cq
test_case "a failed CQ closes its own connections, and is replaced" \
	with_nodes "${FEW[@]}" conns_per_peer=2 queue_fails cq_error "a completion queue"
test_case "so does a failed SRQ" \
	with_nodes "${FEW[@]}" conns_per_peer=2 queue_fails srq_error "a shared receive queue"
test_case "a failed device is left, and taken up when it is back" \
	with_nodes "${FEW[@]}" timeout=3 survives device_fails
test_case "also if it is back at once" with_nodes "${FEW[@]}" timeout=3 survives device_fails_briefly
test_case "an SRQ that may have lost many buffers is retired" \
	with_nodes "${FEW[@]}" conns_per_peer=8 nscheds=1 lost_events
run_cases
