#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Pools that grow and shrink, with nobody spinning and no completion held up.
#
# lab-options: --test-build
# lab-variant: rxe
# lab-variant: debug --kernel debug --append kmemleak=on --timeout 1500 --env SUBSET=row_09
# lab-slow-variant: debug-all --kernel debug --append kmemleak=on --cpus 2 --timeout 3000

# shellcheck source=selftests/lib.sh
source "$(dirname "$0")/lib.sh"
# shellcheck source=selftests/lib/load.sh
source "$SELFTESTS/lib/load.sh"
# shellcheck source=selftests/lib/trace.sh
source "$SELFTESTS/lib/trace.sh"

# Each pool starts with 8 entries for requests, and 2 for answers.
readonly SMALL=(ntx=8 fmr_pool_size=8 peer_credits=64)

grows_and_shrinks()
{
	local name

	((NODE == 1)) || return 0
	intact 128 20000 --size 20000 --threads 32 --concurrency 32 --late 200
	for name in tx mr; do
		assert_ge "$(pool $name growths)" 1 "the growths of $name"
		assert_ge "$(pool $name growth_us)" 1 "their time"
		assert_ge "$(pool $name size)" 18 "its size"
	done
	assert_ge "$(pool mr waits)" 1 "the senders that slept"
	assert_ge "$(pool mr trips)" 1 "their sleeps"

	tune pool_idle 1
	wait_for 60 pool_has tx size -eq 10
	wait_for 60 pool_has mr size -eq 10
	intact 20 20000 --size 20000 --concurrency 20
}

# The clock ticks that a process has run for.
cpu_time()
{
	local fields

	read -ra fields <"/proc/$1/stat"
	echo $((fields[13] + fields[14]))
}

waiters_sleep()
{
	local waiters before naps start=$SECONDS

	((NODE == 1)) || return 0
	load --size 20000 --concurrency 8 --late 60000
	wait_for 60 pool_has mr free -eq 2
	tune test_grow_delay_ms 3000
	trace pool_sleep
	intact 32 20000 --size 20000 --threads 32 --concurrency 32 &
	waiters=$!
	wait_for 60 pool_has mr sleepers -eq 32
	before=$(cpu_time "$(pgrep --newest o2ibctl)")
	sleep 1
	assert_le $(($(cpu_time "$(pgrep --newest o2ibctl)") - before)) 20 "their ticks, of 100"
	wait $waiters
	assert_ge "$(pool mr growth_us)" 3000000 "the time of the growth"
	# Eight sleeps make the first second, and each further one a second.
	assert_le "$(pool mr trips)" $((32 * (12 + SECONDS - start))) "the sleeps"
	assert_eq "$(pool mr longest_nap_ms)" 1000 "the longest timeout"

	naps=$(awk '/o2ib_pool_sleep/ { if (!task) task = $1; if ($1 == task) printf "%s ", $NF }' \
		$TRACING/trace)
	assert_match "${naps//jiffies=/}" '^1 2 4 8 16 32 64 128 250 250 ' "one waiter's timeouts"
	abandon_loads
}

# This needs a case of its own, as its load leaves requests behind.
sleeping_waiters()
{
	standalone_up "${SMALL[@]}"
	waiters_sleep
}

# Every send but the first few is made by the thread that handles completions.
reentry_never_waits()
{
	tune test_grow_delay_ms 600000
	barrier
	intact 100 20000 --size 20000 --reenter --concurrency 32 --timeout 20
	barrier
	assert_ge $(($(pool tx deferred) + $(pool mr deferred))) 1 "the sends that were deferred"
	assert_eq "$(pool tx growths) $(pool mr growths)" "0 0" "the growths"
}

limit_holds()
{
	on_node 1 intact 240 20000 --size 20000 --concurrency 120 --late 300
	((NODE == 1)) || return 0
	assert_eq "$(pool mr size)" "$(pool mr limit)" "the size"
	assert_le "$(pool mr memory)" 1048576 "the memory"
	assert_le "$(pool mr size)" 119 "the size"
}

# More is wanted than there is, and the pool can't grow.
progresses_without_memory()
{
	intact 100 20000 --size 20000 --concurrency 32 --late 50
	assert_eq "$(pool mr size)" 10 "the size"
	assert_ge "$(pool mr failed_growths)" 1 "the failed growths"
	# It tries once a second.
	assert_le "$(pool mr failed_growths)" $((SECONDS - $1 + 2)) "the failed growths"
	logged "growing the mr pool failed with error -12 .out of memory."

	tune fail_count 0
	intact 200 20000 --size 20000 --concurrency 32 --late 300
	assert_ge "$(pool mr growths)" 1 "the growths"
}

growth_fails()
{
	((NODE == 1)) || return 0
	inject "$(site_at lnd/pool.rs E::make)" 100000
	progresses_without_memory $SECONDS
}

# The slab allocator itself refuses the buffers, to the workers alone.
slab_fails()
{
	local failslab=/sys/kernel/debug/failslab pid

	((NODE == 1)) || return 0
	intact 1 20000 --size 20000
	# New workers inherit this from kthreadd.
	for pid in 2 $(pgrep ^kworker/u); do
		echo 1 2>/dev/null >"/proc/$pid/make-it-fail" || true
	done
	echo 1 >/sys/kernel/slab/kmalloc-4k/failslab
	echo Y >$failslab/cache-filter
	echo Y >$failslab/task-filter
	echo N >$failslab/ignore-gfp-wait
	echo 0 >$failslab/verbose
	echo -1 >$failslab/times
	defer eval "echo 0 >$failslab/probability"
	echo 100 >$failslab/probability

	# Only whole packets, as rxe would take a shorter one from the same cache.
	intact 64 20480 --size 20480 --concurrency 32 --late 200
	assert_ge "$(pool tx failed_growths)" 1 "the failed growths"
	assert_eq "$(pool tx size)" 10 "the size"
}

test_case "32 senders make pools grow, and idleness shrinks them" \
	with_nodes "${SMALL[@]}" grows_and_shrinks
test_case "rule 2: waiters sleep, for one jiffy doubling to a second" sleeping_waiters
test_case "rule 2: senders that re-enter do not stop completions" \
	with_nodes "${SMALL[@]}" reentry_never_waits
test_case "max_pool_mb holds senders back, and fails nothing" \
	with_nodes ntx=8 fmr_pool_size=8 peer_credits=128 max_pool_mb=1 limit_holds
test_case row_09_growth_fails with_nodes "${SMALL[@]}" growth_fails
if [[ $KERNEL_FLAVOUR == debug ]]; then
	test_case row_09_failslab with_nodes "${SMALL[@]}" fmr_pool_size=40 slab_fails
fi
run_cases
