#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Data between two standalone nodes. Unless a case says otherwise, both send at once.
#
# lab-variant: rxe --provider rxe
# lab-variant: siw --provider siw
# lab-variant: mlx5 --adapter mlx5 --dma swiotlb
# lab-variant: both-crates --kernel fast,debian-6.12
# lab-slow-variant: arm64 --kernel debian-6.12,debian-6.12-arm64-16k --env SUBSET=every.size
# lab-slow-variant: debug --kernel debug --append kmemleak=on --cpus 2 --timeout 1800
# lab-slow-variant: mlx4 --adapter mlx4 --timeout 1200
# lab-slow-variant: bnxt_re --adapter bnxt_re --timeout 1200
# lab-slow-variant: hfi1 --adapter hfi1 --timeout 1200
# lab-slow-variant: hns --adapter hns --timeout 1200
# lab-slow-variant: irdma --adapter irdma --timeout 1200
# lab-slow-variant: qedr --adapter qedr --timeout 1200
# lab-slow-variant: iommu --adapter mlx5 --dma iommu --timeout 1200

# shellcheck source=selftests/lib.sh
source "$(dirname "$0")/lib.sh"
# shellcheck source=selftests/lib/standalone.sh
source "$SELFTESTS/lib/standalone.sh"

readonly MIB=1048576
# One size that travels in an IMMEDIATE, and one that takes RDMA.
readonly BOTH_WAYS=(1000 70000)

sizes_and_offsets()
{
	local size offset

	for size in 0 1 3976 3977 4096 12290 16384 65536 "$MIB"; do
		barrier
		for offset in 0 1 4095; do
			intact 3 "$size" --op "$1" --size "$size" --offset "$offset" --concurrency 2
		done
	done
}

# Nearly 1 MiB spans 256 pages or 257, as the offset has it. siw registers only 256.
most_pages()
{
	local pair

	for pair in 1:1 4095:1 4095:4094 4095:4095 2048:2047; do
		intact 1 $((MIB - ${pair#*:})) --op "$1" --offset "${pair%:*}" \
			--size $((MIB - ${pair#*:}))
	done
	barrier
	if [[ $PROVIDER == siw ]]; then
		assert_fields "$(<"$DEBUGFS/interfaces")" bounces=3
	elif [[ ${DMA-} != swiotlb ]]; then
		assert_fields "$(<"$DEBUGFS/interfaces")" bounces=0
	fi
}

corruption_is_seen()
{
	local -A words=(
		[flip]='byte 0 arrived wrong'
		[stale]='byte [0-9] (arrived wrong|never arrived)'
		[missing]='byte LAST never arrived'
		[outside]='byte END of the buffer, outside the transfer, changed'
	)
	local size how expected

	for size in "${BOTH_WAYS[@]}"; do
		for how in "${!words[@]}"; do
			bench_fails --op "$1" --size "$size" --offset 5 --count 2 --verify \
				--corrupt "$how" --keep-going
			assert_match "$RESULT" '"completed":0,"failed":0,"corrupt":2,'
			expected=${words[$how]/LAST/$((size - 1))}
			assert_match "$RESULT" "${expected/END/$((size + 5))}"
		done
	done
}

# each_way FUNCTION
# Calls FUNCTION with each operation and each of the two sizes.
each_way()
{
	local op size

	for op in put get; do
		for size in "${BOTH_WAYS[@]}"; do
			"$1" "$op" "$size"
		done
	done
}

# There are more requests than credits, so the parked ones hold the others back.
late()
{
	intact 20 "$2" --op "$1" --size "$2" --late 100 --concurrency 20
	assert_ge "$(field "$RESULT" min | cut -d. -f1)" 100000 "the least latency in us"
}

truncated()
{
	local kept

	for kept in 0 1 $(($2 - 1)); do
		intact 2 "$kept" --op "$1" --size "$2" --offset 4095 --truncate "$kept"
	done
}

unmatched()
{
	local size

	for size in "${BOTH_WAYS[@]}"; do
		bench --op put --size "$size" --count 20 --no-match
		assert_fields "$RESULT" completed=20 bytes=0
	done
	bench_fails --op get --size 70000 --count 20 --no-match --keep-going
	assert_fields "$RESULT" failed=20 errno=61 health=remote_error
	bench_fails --op get --size 1000 --count 1 --no-match --timeout 0.5 --bare
	assert_fields "$RESULT" failed=1 errno=110 cause=no_answer

	intact 2 70000 --size 70000
	barrier
	assert_eq "$(messages unmatched)" 61 "unmatched requests"
}

reentrant()
{
	intact 40 "$2" --op "$1" --size "$2" --reenter --concurrency 16
}

reentry()
{
	# Nobody reads the echoes, so they all have one sink.
	lab-allow-log 'DMA-API: exceeded [0-9]+ overlapping mappings'
	each_way reentrant
	# Between two echoes, nothing but the first one's end comes sooner than the deadline.
	until (($(messages reentered) > 0)); do
		((${tries:=0} < 200)) || fail "nothing was received from inside finalize"
		tries=$((tries + 1))
		sleep 0.1
	done
}

# A source may have gaps. A sink with one can't be registered, which fails that transfer alone.
gapped()
{
	local -A sources=([put]=local [get]=remote) sinks=([put]=remote [get]=local)
	local options=(--op "$1" --size "$2" --offset 3500)

	intact 4 "$2" "${options[@]}" --gap "${sources[$1]}"
	if (($2 <= 3976)); then
		intact 4 "$2" "${options[@]}" --gap "${sinks[$1]}"
	else
		bench_fails "${options[@]}" --gap "${sinks[$1]}" --count 4 --verify --keep-going
		assert_fields "$RESULT" failed=4 corrupt=0 errno=93
	fi
	assert_no_match "$(<"$DEBUGFS/closes")" "reason=(completion|protocol|local|peer_closed)"
}

# Node 1 sends 7 large and 50 small PUTs, and fetches 3 large and 20 small GETs.
counters_add_up()
{
	local out=$((7 * MIB + 50 * 160)) in=$((3 * 65536 + 20 * 1000)) file

	if ((NODE == 1)); then
		bench --bare --op put --size 1M --count 7
		bench --bare --op put --size 160 --count 50
		bench --bare --op get --size 64K --count 3
		bench --bare --op get --size 1000 --count 20
	fi
	barrier
	wait_for 60 all_finalized
	# Node 1 gives the driver 80 requests and a sink for each of 20 REPLYs.
	assert_fields "$(<"$MESSAGES")" "given=$((NODE == 1 ? 100 : 80))" failed=0
	for file in interfaces peers connections; do
		if ((NODE == 1)); then
			assert_fields "$(<"$DEBUGFS/$file")" "bytes_sent=$out" "bytes_received=$in" \
				messages_sent=80 messages_received=20 messages_failed=0
		else
			assert_fields "$(<"$DEBUGFS/$file")" "bytes_sent=$in" "bytes_received=$out" \
				messages_sent=20 messages_received=80 messages_failed=0
		fi
	done
	((NODE == 1)) || return 0
	assert_fields "$(o2ibctl peers --json)" "peer=$PEER" "bytes_sent=$out"
	assert_match "$(o2ibctl peers)" "$PEER +1 +8 +0 +7.01 MiB +212 KiB"
	assert_fields "$(o2ibctl stats --json)" host=standalone "bytes_received=$in" given=100
	assert_match "$(o2ibctl stats)" 'sent +7.01 MiB in 80 messages'
	assert_match "$(o2ibctl stats --prometheus)" "ko2iblnd_sent_bytes_total.ni=\"$SELF\". $out"$'\n'
}

# bundling SETTING OPERATOR
# Messages of every kind share sends, unless that is turned off.
bundling()
{
	local op size

	tune bundle "$1"
	for op in put get; do
		for size in 0 500 2000 5000; do
			intact 64 "$size" --op $op --size "$size" --offset 4000 --concurrency 32
		done
	done
	test "$(field "$(<"$DEBUGFS/interfaces")" bundled)" "$2" 0
}

# eager_agreed SIZE
eager_agreed()
{
	bench --op ping --count 2
	[[ $(established | grep -vw "eager_size=$1") == "" ]]
}

# The sizes are those around the ends of parts. With one transfer at a time, credits never run short.
eager()
{
	local op size record

	wait_for 60 eager_agreed 16384
	barrier
	for op in put get; do
		for size in 3977 4040 4096 8008 8009 16384; do
			on_node 1 intact 2 "$size" --op $op --size "$size" --offset 4095 --concurrency 1
		done
		on_node 1 intact 2 5000 --op $op --size 16384 --truncate 5000 --concurrency 1
	done
	on_node 1 bench --op put --size 16384 --count 1
	barrier
	record=$(<"$DEBUGFS/interfaces")
	assert_fields "$record" "eager=$((NODE == 1 ? 15 : 14))" registrations=0 rdma_writes=0
	barrier

	for op in put get; do
		intact 100 12000 --op $op --size 12000 --concurrency 32
		intact 20 12000 --op $op --size 12000 --concurrency 20 --late 50
	done
}

# The nodes have different limits, of which the smaller holds both ways.
eager_limit()
{
	local op

	wait_for 60 eager_agreed "$1"
	for op in put get; do
		intact 2 8192 --op $op --size 8192 --concurrency 1
		intact 2 8193 --op $op --size 8193 --concurrency 1
	done
	barrier
	assert_fields "$(<"$DEBUGFS/interfaces")" "eager=$(($1 ? 4 : 0))" "registrations=$(($1 ? 4 : 8))"
}

several_processes()
{
	local pids=() pid

	intact 30 70000 --op put --size 70000 &
	pids+=($!)
	intact 30 70000 --op get --size 70000 --threads 8 &
	pids+=($!)
	intact 300 100 --op get --size 100 --concurrency 64 &
	pids+=($!)
	bench --op ping --count 300 &
	pids+=($!)
	for pid in "${pids[@]}"; do
		wait "$pid"
	done
}

# 80 MiB are due at once, and a node keeps 64 MiB for its peers' requests. The last request waits
# for all the others, which on the debug kernel can outlast the default timeouts.
[[ $KERNEL_FLAVOUR != debug ]] || readonly LONG=300
scratch_is_bounded()
{
	on_node 1 intact 80 "$MIB" --size 1M --concurrency 80 --late 1000 ${LONG:+--timeout "$LONG"}
	barrier
	assert_fields "$(<"$MESSAGES")" dropped=0 corrupt=0
}

# Node 2 unloads while it holds requests that are not due for a minute.
unload_with_parked_requests()
{
	if ((NODE == 1)); then
		standalone_up
		bench_fails --op put --size 70000 --count 4 --late 60000 --keep-going --bare
		assert_fields "$RESULT" failed=4
		wait_for 60 all_finalized
	else
		insmod "$KO" ipif_name=eth0
		barrier
		wait_for 60 grep -qw parked=4 "$MESSAGES"
		rmmod ko2iblnd
	fi
}

for op in put get; do
	test_case "$op: every size at every offset" with_nodes sizes_and_offsets "$op"
	test_case "row_04_${op}_of_257_pages" with_nodes most_pages "$op"
	test_case "$op: --verify sees each kind of damage" with_nodes corruption_is_seen "$op"
done
test_case "a late receive" with_nodes each_way late
test_case "a truncated PUT and a short reply" with_nodes each_way truncated
test_case row_14_requests_that_match_nothing with_nodes unmatched
test_case "sends from parse and receives from finalize" with_nodes reentry
test_case row_19_buffers_with_a_gap with_nodes each_way gapped
test_case "the counters add up" with_nodes counters_add_up
test_case "small messages share sends" with_nodes peer_credits=32 bundling 1 -gt
test_case "so they do with receive queues of their own" with_nodes use_srq=0 cksum=1 bundling 1 -gt
test_case "with bundle=0 they do not" with_nodes bundling 0 -eq
test_case "up to 16 KiB needs no RDMA" with_nodes eager
test_case "nor with receive queues of their own" with_nodes use_srq=0 cksum=1 eager
test_case "the smaller eager_size holds" with_nodes peer_credits=32 eager_size=$((NODE * 8192)) eager_limit 8192
test_case "eager_size=0 on one node turns it off" with_nodes eager_size=$((NODE == 1 ? 0 : 99999)) eager_limit 0
test_case "several processes at once" with_nodes several_processes
test_case "requests wait for scratch memory" with_nodes ${LONG:+timeout=$LONG} scratch_is_bounded
test_case "unloading drops parked requests" unload_with_parked_requests
run_cases
