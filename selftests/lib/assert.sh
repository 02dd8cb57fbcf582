# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Assertions. Each ends the case when it does not hold, and says what differed.
# WHAT is an optional name for the value.

# Prints a message, with the line of the suite that led to it. Further lines are
# indented, so that quoted output is never taken for KTAP.
_complain()
{
	local frame message=$*

	for ((frame = 1; frame < ${#BASH_SOURCE[@]} - 1; frame++)); do
		[[ ${BASH_SOURCE[frame]} =~ /lib(/assert)?\.sh$ ]] || break
	done
	echo "${BASH_SOURCE[frame]##*/}:${BASH_LINENO[frame - 1]}: ${message//$'\n'/$'\n    '}" >&2
}

# fail MESSAGE
fail()
{
	_complain "$@"
	exit "$KSFT_FAIL"
}

# assert_eq ACTUAL EXPECTED [WHAT]
assert_eq()
{
	[[ $1 == "$2" ]] && return
	if [[ $1$2 == *$'\n'* ]]; then
		diff -u --label expected --label actual <(echo "$2") <(echo "$1") >&2 || true
		fail "${3:-value} differs as shown"
	fi
	fail "${3:-value} is '$1', expected '$2'"
}

# assert_ne ACTUAL UNWANTED [WHAT]
assert_ne()
{
	[[ $1 != "$2" ]] || fail "${3:-value} is '$1', expected anything else"
}

# assert_ge INTEGER MINIMUM [WHAT]
assert_ge()
{
	test "$1" -ge "$2" || fail "${3:-value} is '$1', expected at least $2"
}

# assert_le INTEGER MAXIMUM [WHAT]
assert_le()
{
	test "$1" -le "$2" || fail "${3:-value} is '$1', expected at most $2"
}

# assert_match TEXT REGEX [WHAT]
assert_match()
{
	[[ $1 =~ $2 ]] || fail "${3:-text} does not match /$2/:"$'\n'"$1"
}

# assert_no_match TEXT REGEX [WHAT]
assert_no_match()
{
	[[ ! $1 =~ $2 ]] || fail "${3:-text} matches /$2/:"$'\n'"$1"
}

# assert_fails REGEX COMMAND [ARGUMENT]...
# COMMAND must fail, and its output must match REGEX. The output is left in $OUTPUT.
assert_fails()
{
	if OUTPUT=$("${@:2}" 2>&1); then
		fail "expected to fail: ${*:2}"$'\n'"$OUTPUT"
	fi
	assert_match "$OUTPUT" "$1" "the output of '${*:2}'"
}

# wait_for SECONDS COMMAND [ARGUMENT]...
# Repeats COMMAND until it succeeds, for no longer than SECONDS.
wait_for()
{
	local _deadline=$((${EPOCHREALTIME/[.,]/} + $1 * 1000000))

	until "${@:2}"; do
		((${EPOCHREALTIME/[.,]/} < _deadline)) || fail "still failing after $1 s: ${*:2}"
		sleep 0.1
	done
}
