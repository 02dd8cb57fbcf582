# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Traffic in the background, and ways to disturb it.

# shellcheck source=selftests/lib/standalone.sh
source "$SELFTESTS/lib/standalone.sh"

_loads=()

# load [OPTION]...
# Starts verified transfers to the peer, which go on through failures until the case ends.
# An answer may take $PATIENCE seconds.
load()
{
	o2ibctl bench "$PEER" --json --verify --keep-going --bare --time 3600 \
		--timeout "${PATIENCE:-3}" "$@" \
		>"/tmp/load${#_loads[@]}" &
	_loads+=($!)
	defer kill_job $!
	wait_for 120 grep -qx ${#_loads[@]} /sys/module/ko2iblnd/refcnt
}

# Small and large messages, in both operations. Returns once some have been sent.
mixed_load()
{
	load --op put --size 20000 --offset 1 --concurrency 8
	load --op get --size 1000 --concurrency 8
	load --op get --size 70000 --offset 4095 --concurrency 4
	moves
}

kill_job()
{
	kill -KILL "$1" 2>/dev/null || true
	wait_for 60 test ! -e "/proc/$1/fd/1"
}

# stop_loads [KEY=VALUE]...
# Lets the transfers under way end. None may be corrupt, and each result must have those fields.
# shellcheck disable=SC2120 # Most callers allow failures.
stop_loads()
{
	local index

	((${#_loads[@]})) || return 0
	kill -TERM "${_loads[@]}"
	for index in "${!_loads[@]}"; do
		wait "${_loads[index]}" || true
		assert_fields "$(<"/tmp/load$index")" corrupt=0 "$@"
	done
	_loads=()
}

# Ends the loads' processes, and leaves their messages in the driver.
abandon_loads()
{
	local pid

	for pid in "${_loads[@]}"; do
		kill_job "$pid"
	done
	_loads=()
	wait_for 60 grep -qx 0 /sys/module/ko2iblnd/refcnt
}

received()
{
	field "$(<"$DEBUGFS/interfaces")" messages_received
}

# rxe fails a queue pair whose packet the interface refuses, as one without a carrier does. If that
# is the one that all handshakes use, only a new RDMA link helps.
mend_rxe()
{
	local netdev

	[[ $(rdma resource show qp link rdma0/1 2>&1) == *"GSI state ERR"* ]] || return 0
	echo "Replacing rdma0, whose management queue pair has failed."
	netdev=$(rdma link show rdma0/1)
	rdma link delete rdma0
	rdma link add rdma0 type rxe netdev "$(xargs <<<"${netdev##*netdev}")"
}

has_received()
{
	(($(received) >= $1))
}

# Waits until some more messages have arrived.
moves()
{
	wait_for 120 has_received $(($(received) + 20))
}

_passes()
{
	RESULT=$(o2ibctl bench "$PEER" --json --verify --timeout 10 --op "$1" --size 70000 --count 8)
	local status=$?

	assert_fields "$RESULT" corrupt=0
	return $status
}

# Verified data must pass again, once the connections that are doomed have gone.
recovers()
{
	wait_for 120 _passes put
	wait_for 120 _passes get
}

# survives COMMAND [ARGUMENT]...
# Runs COMMAND while both nodes send.
survives()
{
	mixed_load
	barrier
	"$@"
	barrier
	moves
	barrier
	stop_loads
	recovers
	assert_eq "$(messages corrupt)" 0 "corrupt PUTs"
}

closes()
{
	awk '/event=close / { sub(/.*count=/, ""); sum += $0 } END { print sum }' "$DEBUGFS/counters"
}

has_closed()
{
	(($(closes) >= $1))
}

parameter_is()
{
	[[ $(<"/sys/module/ko2iblnd/parameters/$1") == "$2" ]]
}

# Breaks a connection that is in use, by failing half of one of its posts. Needs a test build.
break_connection()
{
	local before

	before=$(closes)
	tune test_partial_post 1
	wait_for 60 parameter_is test_partial_post 0
	wait_for 60 has_closed $((before + 1))
}

# sites REGEX
# Prints the fault sites that match, of those that have been reached.
sites()
{
	grep -E "$1" "$DEBUGFS/fault_sites" | sort -uV
}

# inject SITE [COUNT]
inject()
{
	tune fail_site "$1"
	tune fail_count "${2:-1}"
}

# The kernel's RDMA objects of every kind, for comparing before and after.
rdma_resources()
{
	rdma resource show
}

# Drops the RoCE or iWARP packets that arrive, and nothing else, until the case ends.
drop_rdma()
{
	if [[ $PROVIDER == rxe ]]; then
		drop_packets match ip dport 4791 0xffff
	elif [[ $PROVIDER == siw ]]; then
		drop_packets match ip protocol 6 0xff
	else
		skip "an adapter's packets pass no filter of the kernel's"
	fi
}
