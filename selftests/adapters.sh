#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# A short run on the imitation of each provider. The imitation itself warns of any rule of the
# verbs that the driver breaks.
#
# lab-variant: mlx5 --adapter mlx5 --dma swiotlb
# lab-variant: mlx4 --adapter mlx4
# lab-variant: bnxt_re --adapter bnxt_re
# lab-variant: hfi1 --adapter hfi1
# lab-variant: hns --adapter hns --dma swiotlb
# lab-variant: irdma --adapter irdma
# lab-variant: qedr --adapter qedr --dma iommu
# lab-slow-variant: debug --adapter mlx5 --dma swiotlb --kernel debug --append kmemleak=on
# lab-slow-variant: debug-hns --adapter hns --dma iommu --kernel debug --append kmemleak=on

# shellcheck source=selftests/lib.sh
source "$(dirname "$0")/lib.sh"
# shellcheck source=selftests/lib/load.sh
source "$SELFTESTS/lib/load.sh"
# shellcheck source=selftests/lib/adapter.sh
source "$SELFTESTS/lib/adapter.sh"

readonly MIB=1048576 FEW=(ntx=32 fmr_pool_size=32)
readonly -A SGES=([mlx5]=18 [mlx4]=18 [bnxt_re]=6 [hfi1]=64 [hns]=16 [irdma]=14 [qedr]=4)

choices()
{
	local connection sges=${SGES[$ADAPTER]} level=0

	connection=$(established)
	interface_has provider "$ADAPTER"
	assert_fields "$connection" "send_sges=$sges" "inline=$([[ $ADAPTER == mlx5 ]] && echo 288 || echo 0)"
	assert_ge "$(field "$connection" send_slots)" $((8 * (256 / sges + 1))) "the slots for 8 MiB"
	! shares_receives || level=64
	assert_fields "$(<"$DEBUGFS/pollers")" srq_level=$level
	assert_no_match "$(dmesg)" 'logs an error'
}

traffic()
{
	local op

	imitate longest_write 0
	for op in put get; do
		intact 20 0 --op $op --size 0
		intact 20 100 --op $op --size 100
		intact 20 8000 --op $op --size 8000
		intact 4 $MIB --op $op --size $MIB --concurrency 4
	done
	choices
	# hfi1 uses TID RDMA from this size.
	[[ $ADAPTER != hfi1 ]] || assert_ge "$(imitated longest_write)" 262144 "the longest write"

	# Either end of these is a partial page, or both are.
	for op in put get; do
		intact 4 20000 --op $op --size 20000
		intact 4 20479 --op $op --size 20479 --offset 1
		intact 4 20482 --op $op --size 20482 --offset 4095
		intact 4 4100 --op $op --size 70000 --offset 100 --truncate 4100
	done
	if [[ $DMA == swiotlb ]]; then
		assert_ge "$(field "$(<"$DEBUGFS/interfaces")" bounces)" 1 "the sinks that bounced"
	else
		interface_has bounces 0
	fi
}

all_regions_are_back()
{
	pool_has mr free -eq "$(pool mr size)"
}

# So it is with every C peer. There are more transfers than the pool has regions.
own_invalidations()
{
	intact 50 20000 --op get --size 20000 --concurrency 4
	barrier
	wait_for 60 all_regions_are_back
	interface_has remote_invalidations 0
	interface_has local_invalidations "$([[ $ADAPTER == hns ]] && echo 0 || echo 50)"
}

# The registration is posted and flushed, so its region must be destroyed and replaced.
flushed_sink()
{
	((NODE == 1)) || return 0
	o2ibctl ping "$PEER" >/dev/null
	tune test_partial_post 1
	bench_fails --op get --size 70000 --count 1 --bare
	wait_for 60 all_regions_are_back
	intact 4 70000 --op get --size 70000
}

closes_under_load()
{
	survives on_node 1 break_connection
	counter_is adapter late_flush 0
}

test_case "data arrives intact, with the right choices for $ADAPTER" with_nodes "${FEW[@]}" traffic
test_case "sinks are closed without the peer's help" \
	with_nodes "${FEW[@]}" use_remote_invalidate=0 own_invalidations
test_case "a flushed sink's region is replaced" with_nodes "${FEW[@]}" flushed_sink
test_case "a connection closes under load, and waits for no event in vain" \
	with_nodes "${FEW[@]}" closes_under_load
run_cases
