#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Where $CONNS connections are polled, on a node that talks to itself. The adapter is on the second
# of its two NUMA nodes.
#
# lab-options: --nodes 1 --adapter mlx5 --numa 2
# lab-variant: dozens --cpus 4 --env CONNS=48
# lab-slow-variant: thousand --cpus 8 --env CONNS=1000 --memory 4G --timeout 1800

# shellcheck source=selftests/lib.sh
source "$(dirname "$0")/lib.sh"
# shellcheck source=selftests/lib/standalone.sh
source "$SELFTESTS/lib/standalone.sh"
# shellcheck source=selftests/lib/trace.sh
source "$SELFTESTS/lib/trace.sh"

CPUS=$(nproc)
readonly CPUS LAST=$((CPUS - 1)) OPTIONS=(ntx=32 fmr_pool_size=32 timeout=600)

# connect COUNT
# The node has both ends of each connection.
connect()
{
	o2ibctl ping "$SELF" --timeout 600 >/dev/null
	wait_for 600 interface_has conns "$1"
}

polling_cpus()
{
	grep -v ' conns=0 ' "$DEBUGFS/pollers" | grep -Po ' cpu=\K\d+' | sort -nu | xargs
}

polls_on()
{
	[[ $(polling_cpus) == "$*" ]]
}

# is_spread_over CPU...
is_spread_over()
{
	local counts most

	polls_on "$@" || return
	counts=$(grep -Po ' cpu=\K\d+' "$DEBUGFS/connections" | sort -n | uniq -c)
	most=$(sort -n <<<"$counts" | awk 'END { print $1 }')
	echo "Connections by CPU: $(awk '{ print $2 ":" $1 }' <<<"$counts" | xargs)"
	((most * $# <= 2 * CONNS))
}

# Prints the CPUs on which messages are handled.
working_cpus()
{
	trace receive
	o2ibctl bench "$SELF" --op put --size 8 --count $((2 * CONNS)) >/dev/null
	traced_cpus receive
}

set_online()
{
	echo "$2" >"/sys/devices/system/cpu/cpu$1/online"
}

near_the_adapter()
{
	interface_has numa_node 1
	connect $((CPUS / 2))
	assert_eq "$(polling_cpus)" "$(seq $((CPUS / 2)) $LAST | xargs)" "the polling CPUs"
}

few_pollers()
{
	connect 12
	assert_eq "$(polling_cpus)" $((CPUS / 2)) "the polling CPUs"
}

no_pollers()
{
	[[ -z $(<"$DEBUGFS/pollers") ]]
}

# shellcheck disable=SC2046 # Each CPU is a word.
spread()
{
	connect "$CONNS"
	is_spread_over $(seq 0 $LAST)
	assert_eq "$(working_cpus)" "$(polling_cpus)" "the CPUs that handled messages"

	tune pool_idle 1
	tune queue_depth 9
	wait_for 600 no_pollers
	tune pool_idle 300
	connect "$CONNS"
	is_spread_over $(seq 0 $LAST)

	defer set_online $LAST 1
	set_online $LAST 0
	wait_for 60 is_spread_over $(seq 0 $((LAST - 1)))
	assert_eq "$(working_cpus)" "$(polling_cpus)" "the CPUs that handled messages"
	set_online $LAST 1
	wait_for 60 is_spread_over $(seq 0 $LAST)
	assert_eq "$(working_cpus)" "$(polling_cpus)" "the CPUs that handled messages"
}

test_case "the first connections are polled on the adapter's NUMA node" \
	with_nodes "${OPTIONS[@]}" conns_per_peer=$((CPUS / 4)) near_the_adapter
test_case "nscheds limits the CPUs" with_nodes "${OPTIONS[@]}" conns_per_peer=6 nscheds=1 few_pollers
test_case "no CPU has twice its share, after trimming and hotplug too" \
	with_nodes "${OPTIONS[@]}" conns_per_peer=$((CONNS / 2)) spread
run_cases
