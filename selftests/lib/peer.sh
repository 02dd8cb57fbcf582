# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# The driver and scripted peers on one node, each at an address of its own.

# shellcheck source=selftests/lib/standalone.sh
source "$SELFTESTS/lib/standalone.sh"

# The driver is in the middle of its subnet, so that peers can win and lose races against it.
readonly DRIVER=192.0.2.128
readonly LOWER=192.0.2.10 HIGHER=192.0.2.200 BYSTANDER=192.0.2.201

# add_addresses ADDRESS...
add_addresses()
{
	printf 'address add %s/24 dev eth0\n' "$@" | ip -batch -
}

ip address flush dev eth0
add_addresses "$DRIVER" "$LOWER" "$HIGHER" "$BYSTANDER"

# driver_up [PARAMETER]...
# For a case: loads the module. At the end every message must have been finalized.
driver_up()
{
	dmesg --clear
	standalone_up "$@"
	defer wait_for 60 all_finalized
}

# dial [OPTION | STEP]...
# A peer at $LOWER connects to the driver, and must succeed. Its output is left in $OUTPUT.
dial()
{
	OUTPUT=$(try_dial "$@" 2>&1) || fail "o2ib-peer $* failed: $OUTPUT"
}

try_dial()
{
	o2ib-peer --addr "$LOWER" --stamp 1 connect "$DRIVER" "$@"
}

# peer_start ADDRESS EVENT ARGUMENT...
# Starts a peer in the background, and waits up to $PATIENCE seconds until it reports EVENT.
peer_start()
{
	: >"/tmp/peer-$1"
	o2ib-peer --addr "$1" "${@:3}" >>"/tmp/peer-$1" 2>&1 &
	echo $! >"/tmp/peer-$1.pid"
	defer peer_stop "$1"
	wait_for "${PATIENCE:-120}" peer_says "$1" "$2" "o2ib-peer:"
	peer_says "$1" "$2" || fail "$(peer_output "$1")"
}

# listen ADDRESS [OPTION | STEP]...
listen()
{
	peer_start "$1" listening listen "${@:2}"
}

peer_output()
{
	echo "$(<"/tmp/peer-$1")"
}

# peer_says ADDRESS EVENT...
# Whether it has reported one of them.
peer_says()
{
	local IFS='|'

	[[ $'\n'$(<"/tmp/peer-$1") =~ $'\n'(${*:2}) ]]
}

# peer_stop ADDRESS
peer_stop()
{
	local pid

	[[ -e /tmp/peer-$1.pid ]] || return 0
	pid=$(<"/tmp/peer-$1.pid")
	rm "/tmp/peer-$1.pid"
	kill "$pid" 2>/dev/null || true
	wait_for 60 test ! -e "/proc/$pid/fd/0"
}

# peer_finish ADDRESS
# The peer must end well by itself. Its output is left in $OUTPUT.
peer_finish()
{
	local status=0

	wait "$(<"/tmp/peer-$1.pid")" || status=$?
	rm "/tmp/peer-$1.pid"
	OUTPUT=$(peer_output "$1")
	assert_eq "$status" 0 "the exit status of the peer ($OUTPUT)"
}

# drive ADDRESS [OPTION]...
# The driver moves verified data to or from that peer. The JSON is left in $RESULT.
drive()
{
	RESULT=$(o2ibctl bench "$1@o2ib" --json --verify "${@:2}") ||
		fail "bench ${*:2} failed: $RESULT"$'\n'"$(peer_output "$1")"
}

# drive_fails ADDRESS ERRNO HEALTH [OPTION]...
drive_fails()
{
	assert_fails . o2ibctl bench "$1@o2ib" --json --bare --concurrency 1 --time 60 "${@:4}"
	assert_fields "$OUTPUT" "errno=$2" "health=$3"
}
