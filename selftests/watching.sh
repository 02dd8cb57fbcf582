#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# What an administrator watches and changes on a running node: debugfs, tracepoints and live tuning.
#
# lab-variant: rxe --provider rxe
# lab-variant: siw --provider siw --env SUBSET=depth|completion
# lab-slow-variant: debug --kernel debug --append kmemleak=on --cpus 2 --timeout 3000

# shellcheck source=selftests/lib.sh
source "$(dirname "$0")/lib.sh"
# shellcheck source=selftests/lib/load.sh
source "$SELFTESTS/lib/load.sh"
# shellcheck source=selftests/lib/trace.sh
source "$SELFTESTS/lib/trace.sh"

readonly ABI=Documentation/ABI/testing/debugfs-ko2iblnd

files_are_documented()
{
	local file name entry key

	intact 1 8 --size 8
	assert_fails . o2ibctl ping 192.0.2.9@o2ib --timeout 60
	for file in "$DEBUGFS"/* "$MESSAGES"; do
		name=${file##*/}
		entry=$(awk -v what="$file" '/^What:/ { on = $2 == what } on' $ABI)
		assert_match "$entry" Description: "the entry for $name"
		[[ $name != @(interfaces|peers|past_peers|connections) ]] || entry+=$(sed '/^What:/,$d' $ABI)
		while read -r key; do
			[[ $entry =~ [[:space:]]${key%=}[[:space:],] ]] || fail "$name has no entry for $key"
		done < <(sed 's/le_[0-9]*us/le_Nus/g; s/detail=.*/detail=/' "$file" |
			grep -o ' [a-zN0-9_]*=' | sort -u)
	done
}

latency_adds_up()
{
	local latency

	((NODE == 1)) || return 0
	o2ibctl ping "$PEER"
	bench --bare --size 20000 --count 5 --late 300
	latency=$(<"$DEBUGFS/latency")
	assert_fields "$latency" count=6 le_16777216us=6
	assert_le "$(field "$latency" le_262144us)" 1 "the messages that were not late"
	assert_ge "$(field "$latency" sum_us)" 1500000
}

stalls_are_timed()
{
	((NODE == 1)) || return 0
	trace credits
	bench --bare --size 8 --count 16 --concurrency 16 --late 500
	assert_ge "$(field "$(<"$DEBUGFS/connections")" stalled_us)" 200000
	assert_match "$(traced credits)" "credits=0 .*stalled=1"
}

a_connections_life()
{
	local -A states=(
		[1]="resolving_addr resolving_route connecting established closing closed"
		[2]="accepting established closing closed"
	)

	trace conn_state cm_event
	barrier
	on_node 1 o2ibctl ping "$PEER"
	on_node 1 tune queue_depth 16
	barrier
	wait_for 60 no_connections
	assert_eq "$(traced conn_state | sed 's/.*state=\(\w*\).*/\1/' | xargs)" "${states[$NODE]}"
	assert_match "$(traced conn_state)" "peer=$PEER state=closed cause=(renewed|peer_closed)"
	assert_match "$(traced cm_event)" "peer=$PEER event=Established"
	assert_match "$(<"$DEBUGFS/closes")" "time=[0-9.]+ event=close peer=$PEER reason=\w+ detail="
}

each_post_has_completed()
{
	[[ $(traced post | cut -d' ' -f1,2 | sort) == "$(traced completion | cut -d' ' -f1,2 | sort)" ]]
}

posts_and_completions()
{
	local plain fenced

	trace post completion receive pool_growth
	barrier
	intact 20 70000 --op get --size 70000 --concurrency 20 --late 50
	barrier
	wait_for 60 each_post_has_completed
	plain=$(traced post | grep -c 'type=GET_REQ requests=2 len=70000')
	fenced=$(traced post | grep -c 'type=GET_REQ requests=3 len=70000') || true
	assert_eq $((plain + fenced)) 20 "the requests"
	# Only rxe needs a registration fenced, and only behind another send.
	[[ $PROVIDER == rxe ]] || assert_eq "$fenced" 0 "the fences"
	assert_eq "$(traced receive | grep -c type=GET_DONE)" 20 "the answers"
	assert_eq "$(traced completion | grep -vc status=success)" 0 "the failures"
	assert_match "$(traced pool_growth)" "pool=mr size=18 usecs=[0-9]+ error=0"
}

has_depth()
{
	[[ $(<"$DEBUGFS/peers") == *" depth=$1 "* ]]
}

renew_twice()
{
	tune queue_depth 16
	wait_for 60 has_depth 16
	moves
	barrier
	on_node 2 tune queue_depth 4
	wait_for 60 has_depth 4
}

renewal_fails_nothing()
{
	survives renew_twice
	assert_eq "$(messages failed)" 0 "the messages that failed"
}

sent_noops()
{
	(($(field "$(<"$DEBUGFS/interfaces")" noops_sent) >= $1))
}

keepalive_changes()
{
	o2ibctl ping "$PEER"
	o2ibctl set keepalive=1
	wait_for 60 sent_noops 4
}

timeout_changes()
{
	((NODE == 1)) || return 0
	load --size 20000 --concurrency 1 --late 60000
	wait_for 60 grep -q awaiting=1 "$DEBUGFS/connections"
	o2ibctl set timeout=2
	wait_for 40 logged "lost a connection to $PEER: a message waited 2 s for the peer's answer"
	abandon_loads
}

test_case "the ABI entries name every file and field" with_nodes files_are_documented
test_case "the latency histogram adds up" with_nodes latency_adds_up
test_case "stalls on credits are timed and traced" with_nodes stalls_are_timed
test_case "a connection's life is traced" with_nodes a_connections_life
test_case "every post has a completion with its id" \
	with_nodes ntx=8 fmr_pool_size=8 posts_and_completions
test_case "a new depth under load fails nothing" with_nodes renewal_fails_nothing
test_case "a new keepalive applies at once" with_nodes keepalive_changes
test_case "a new timeout applies at once" with_nodes timeout_changes
run_cases
