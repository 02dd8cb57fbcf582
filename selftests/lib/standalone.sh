# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# shellcheck disable=SC2034  # The suites use these variables.
#
# Two standalone nodes, and o2ibctl.

readonly DEBUGFS=/sys/kernel/debug/ko2iblnd
readonly MESSAGES=$DEBUGFS-standalone/messages
readonly PEER_ADDRESS=192.0.2.$((NODE == 1 ? 2 : 1))
readonly SELF=192.0.2.$NODE@o2ib PEER=$PEER_ADDRESS@o2ib

# standalone_up [PARAMETER]...
# For a case: loads the module until the case ends, and returns once every node has.
standalone_up()
{
	insmod "$KO" ipif_name=eth0 "$@"
	defer rmmod ko2iblnd
	barrier
}

# field TEXT KEY
# Prints the first value of KEY, a number or one word, in a debugfs record or in JSON.
field()
{
	local pattern="(^|[[:space:]\"])$2(=|\":\"?)([^[:space:]\",}]*)"

	[[ $1 =~ $pattern ]] || fail "there is no $2 in: $1"
	echo "${BASH_REMATCH[3]}"
}

# assert_fields TEXT KEY=VALUE...
assert_fields()
{
	local pair

	for pair in "${@:2}"; do
		assert_eq "$(field "$1" "${pair%%=*}")" "${pair#*=}" "${pair%%=*} of $1"
	done
}

# messages KEY
# Prints one of the node's own counters.
messages()
{
	field "$(<"$MESSAGES")" "$1"
}

# Whether the driver has given back every message, exactly once.
all_finalized()
{
	local record

	record=$(<"$MESSAGES")
	[[ $(field "$record" given) == "$(field "$record" finalized)" ]]
}

# bench [OPTION]...
# Runs a benchmark against the peer, which must pass, and leaves its JSON in $RESULT.
bench()
{
	RESULT=$(o2ibctl bench "$PEER" --json "$@") || fail "bench $* failed: $RESULT"
}

# bench_fails [OPTION]...
# The same, for one that must fail.
bench_fails()
{
	local status=0

	RESULT=$(o2ibctl bench "$PEER" --json "$@") || status=$?
	assert_eq "$status" 1 "the exit status of bench $* ($RESULT)"
}

# end_job PID
# Kills a background job, and waits until it has let go of the module.
end_job()
{
	kill -KILL "$1" 2>/dev/null || true
	wait_for 60 grep -qx 0 /sys/module/ko2iblnd/refcnt
}

# tune PARAMETER VALUE
tune()
{
	echo "$2" >"/sys/module/ko2iblnd/parameters/$1"
}

# counter EVENT REASON
counter()
{
	field "$(grep "event=$1 reason=$2 " "$DEBUGFS/counters")" count
}

# counter_is EVENT REASON COUNT
counter_is()
{
	[[ $(counter "$1" "$2") == "$3" ]]
}

# interface_has KEY VALUE
interface_has()
{
	[[ $(field "$(<"$DEBUGFS/interfaces")" "$1") == "$2" ]]
}

# Prints the records of the connections that are established.
established()
{
	grep ' state=established ' "$DEBUGFS/connections"
}

# Whether nothing is left of any connection.
no_connections()
{
	[[ -z $(<"$DEBUGFS/connections") ]]
}

# with_nodes [PARAMETER=VALUE]... COMMAND [ARGUMENT]...
# Runs a case between fresh nodes, which must end with every message finalized.
with_nodes()
{
	local parameters=()

	while [[ $1 == *=* ]]; do
		parameters+=("$1")
		shift
	done
	dmesg --clear
	standalone_up "${parameters[@]}"
	"$@"
	barrier
	wait_for 60 all_finalized
}

# intact COUNT BYTES [OPTION]...
# COUNT verified transfers must move BYTES each.
intact()
{
	bench --verify --count "$1" "${@:3}"
	assert_match "$RESULT" "\"completed\":$1,\"failed\":0,\"corrupt\":0,\"bytes\":$(($1 * $2)),"
}

# pool NAME KEY
pool()
{
	field "$(grep " pool=$1 " "$DEBUGFS/pools")" "$2"
}

# pool_has NAME KEY OPERATOR NUMBER
pool_has()
{
	test "$(pool "$1" "$2")" "$3" "$4"
}
