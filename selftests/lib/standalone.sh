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
