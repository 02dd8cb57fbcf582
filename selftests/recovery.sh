#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Connections that break, and what becomes of the messages and the memory regions on them.
#
# lab-options: --test-build
# lab-variant: rxe --provider rxe
# lab-variant: mlx5 --adapter mlx5 --dma swiotlb
# lab-variant: debug --kernel debug --append kmemleak=on --timeout 1500 --cpus 2 --env SUBSET=row_06
# lab-slow-variant: siw --provider siw
# lab-slow-variant: debug-all --kernel debug --append kmemleak=on --cpus 2 --timeout 3000
# lab-slow-variant: mlx4 --adapter mlx4 --timeout 1200
# lab-slow-variant: bnxt_re --adapter bnxt_re --timeout 1200
# lab-slow-variant: hfi1 --adapter hfi1 --timeout 1200
# lab-slow-variant: hns --adapter hns --timeout 1200
# lab-slow-variant: irdma --adapter irdma --timeout 1200
# lab-slow-variant: qedr --adapter qedr --timeout 1200
# lab-slow-variant: iommu --adapter mlx5 --dma iommu --timeout 1200

# shellcheck source=selftests/lib.sh
source "$(dirname "$0")/lib.sh"
# shellcheck source=selftests/lib/load.sh
source "$SELFTESTS/lib/load.sh"
# shellcheck source=selftests/lib/trace.sh
source "$SELFTESTS/lib/trace.sh"
# shellcheck source=selftests/lib/dry.sh
source "$SELFTESTS/lib/dry.sh"
# shellcheck source=selftests/lib/adapter.sh
source "$SELFTESTS/lib/adapter.sh"

# Full pools take long to make on the debug kernel.
readonly FEW=(ntx=32 fmr_pool_size=32)

disconnect_loop()
{
	local round

	for ((round = 0; round < $1; round++)); do
		break_connection
	done
}

burst_to_nobody()
{
	RESULT=$(o2ibctl bench 192.0.2.9@o2ib --json --bare --keep-going --size 8000 --count 200 \
		--concurrency 200) || true
	assert_fields "$RESULT" failed=200 errno=113 health=network_timeout
	assert_fields "$(<"$MESSAGES")" given=200 finalized=200 failed=200
	wait_for 60 interface_has peers 0
}

no_listener()
{
	((NODE == 1)) || return 0
	bench_fails --bare --size 8 --count 1
	assert_fields "$RESULT" errno=113 health=network_timeout cause=no_listener
}

# 2 x 14 + 2 receives fit a queue of 30, less the spare ones of iWARP.
shrunk_depth()
{
	local depth=14

	[[ $PROVIDER != siw ]] || depth=12
	on_node 1 logged "the queues of rdma0 limit the depth to $depth, not 64"
	intact 20 300000 --op get --size 300000 --concurrency 20
	assert_fields "$(<"$DEBUGFS/connections")" depth=$depth
}

# fails_once SITE OP ERRNO
fails_once()
{
	inject "$1"
	bench_fails --op "$2" --size 70000 --count 1 --verify --bare
	parameter_is fail_count 0
	assert_fields "$RESULT" failed=1 corrupt=0 "errno=$3"
}

# A pool hands out the entry that came back last, so the same region is used next.
mapped_and_never_posted()
{
	((NODE == 1)) || return 0
	intact 1 70000 --op get --size 70000
	for _ in 1 2 3; do
		fails_once "$(sites ^rdma/requests.rs)" get 12
		intact 2 70000 --op get --size 70000 --concurrency 1
	done
}

short_map()
{
	((NODE == 1)) || return 0
	intact 1 70000 --op get --size 70000
	fails_once "$(sites ^rdma/mr.rs | tail -n 1)" get 22
	fails_once "$(sites ^rdma/list.rs | tail -n 1)" put 5
	intact 4 70000 --op get --size 70000
	assert_eq "$(closes)" 0 "the connections closed"
	assert_eq "$(pool mr free)" "$(pool mr size)" "the free regions"
}

# The registration is posted and flushed, and the GET_REQ behind it is refused.
partial_post()
{
	((NODE == 1)) || return 0
	o2ibctl ping "$PEER"
	tune test_partial_post 1
	bench_fails --op get --size 70000 --count 1 --bare
	assert_fields "$RESULT" failed=1 cause=local
	intact 4 70000 --op get --size 70000
	assert_eq "$(pool tx free)" "$(pool tx size)" "the free descriptors"
}

# rxe's CM confirms with a MAD whose attribute, at byte 64 of the packet, is 0x14.
drop_rtu()
{
	allow_dropping
	drop_packets match ip dport 4791 0xffff match u32 1 0x00ffffff at 32 match u16 0x14 0xffff at 64
}

# established_by_traffic COMMAND [ARGUMENT]...
established_by_traffic()
{
	trace cm_event
	on_node 2 "$@"
	barrier
	on_node 1 intact 4 70000 --size 70000
	barrier
	((NODE == 2)) || return 0
	assert_match "$(traced cm_event | head -n 1)" event=Traffic
	assert_eq "$(closes)" 0 "the connections closed"
}

# The CM would repeat its reply for over a minute, and the connection could not end before that.
# It takes a race with the CM's own work item, so there are many connections.
closed_before_the_last_packet()
{
	on_node 2 drop_rtu
	on_node 2 tune test_close_established 32
	barrier
	on_node 1 o2ibctl ping "$PEER" >/dev/null || true
	barrier
	((NODE == 2)) || return 0
	wait_for 60 counter_is close requested 32
	wait_for 30 nothing_is_closing
}

nothing_is_closing()
{
	[[ $(<"$DEBUGFS/connections") != *state=closing* ]]
}

# Lost connections are replaced once none is left.
break_all_four()
{
	local first

	((NODE == 1)) || return 0
	wait_for 60 interface_has conns 4
	first=$(field "$(tail -n 1 "$DEBUGFS/connections")" id)
	disconnect_loop 4
	wait_for 60 four_newer_than "$first"
}

four_newer_than()
{
	interface_has conns 4 && (($(field "$(<"$DEBUGFS/connections")" id) > $1))
}

each_recovers()
{
	on_node 1 mixed_load
	break_all_four
	on_node 1 stop_loads
	on_node 1 intact 8 70000 --size 70000
}

dry_queue()
{
	PATIENCE=120 on_node 1 load --size 20000 --concurrency 8
	barrier
	on_node 2 moves
	on_node 2 run_dry
	on_node 2 moves
	barrier
	on_node 1 stop_loads
	assert_eq "$(closes) $(messages failed)" "0 0" "the closes and the failures"
}

caller_does_not_matter()
{
	((NODE == 1)) || return 0
	unshare --net setpriv --bounding-set=-all,+sys_admin o2ibctl ping "$PEER"
}

test_case row_06_closes_race_with_connects_and_reposts with_nodes "${FEW[@]}" survives disconnect_loop 6
test_case row_06_likewise_with_own_receive_queues \
	with_nodes "${FEW[@]}" use_srq=0 conns_per_peer=2 survives disconnect_loop 4
test_case row_13_a_burst_to_an_absent_peer with_nodes burst_to_nobody
test_case row_17_the_depth_is_beyond_the_device \
	with_nodes peer_credits=64 use_srq=0 test_max_qp_wr=$((NODE == 1 ? 30 : 0)) shrunk_depth
test_case row_18_a_region_is_mapped_and_never_posted with_nodes mapped_and_never_posted
test_case row_19_a_short_or_failed_map with_nodes short_map
test_case row_20_a_completion_follows_a_failed_post with_nodes partial_post
test_case row_23_no_listener with_nodes service=$((987 + NODE)) no_listener
if [[ $PROVIDER == rxe ]]; then
	if shares_receives; then
		test_case "a dry receive queue only slows the sender" with_nodes dry_queue
	fi
	test_case row_25_the_last_packet_is_lost with_nodes established_by_traffic drop_rtu
	test_case "a connection that traffic established closes promptly" \
		with_nodes conns_per_peer=32 closed_before_the_last_packet
fi
test_case row_25_the_event_is_lost with_nodes established_by_traffic tune test_lose_established 1
test_case row_27_several_connections_recover with_nodes conns_per_peer=4 each_recovers
test_case row_28_the_sender_has_no_privilege_and_another_namespace \
	with_nodes require_privileged_port=1 caller_does_not_matter
run_cases
