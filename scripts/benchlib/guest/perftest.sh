# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Raw verbs, by perftest. It has no timed mode with events, so it is given as many
# iterations as its previous rate suggests.

declare -A _perftest_rates
_perftest_port=18515

# _perftest_once OUTPUT COMMAND...
# Leaves the client's figure in $REPLY, or nothing if perftest tripped over a busy machine:
# its client may connect before its server listens again, and it may not trust its clock.
_perftest_once()
{
	local command=("${@:2}" --rdma_cm --CPU-freq "--output=$1" "--port=$((++_perftest_port))")
	local log=/run/lab/perftest.log status=0 server text

	if ! is_client; then
		"${command[@]}" &>"$log" &
		server=$!
		until [[ $(rdma resource show cm_id) == *LISTEN*":$_perftest_port "* ]]; do
			kill -0 "$server" 2>/dev/null || die "${command[*]}: $(<"$log")"
			pause 0.05
		done
		barrier
		from_client ""
		[[ $REPLY ]] || kill -KILL "$server" 2>/dev/null || true
		wait "$server" 2>/dev/null || true
		return
	fi

	barrier
	{ "${command[@]}" 192.0.2.2 || status=$?; } &>"$log"
	text=$(<"$log")
	if [[ $text =~ RDMA_CM_EVENT_REJECTED|Correlation\ coefficient ]]; then
		echo "$2 is tried again after: ${BASH_REMATCH[0]}"
		from_client ""
	elif ((status == 0)) && [[ $text =~ ([0-9]+\.[0-9]+)[[:space:]]*$ ]]; then
		from_client "${BASH_REMATCH[1]}"
	else
		die "${command[*]}: $text"
	fi
}

# _perftest_rate ITERATIONS TEST SIZE DEPTH
# Leaves the operations per second in $REPLY.
_perftest_rate()
{
	local options=("--iters=$1" "--size=$3") command formula="x * 1048576 / $3" _

	case $2 in
	write) command=(bandwidth ib_write_bw "--tx-depth=$4" --noPeak) ;;
	send) command=(bandwidth ib_send_bw "--tx-depth=$4" --noPeak --events) ;;
	exchange)
		command=(bandwidth ib_send_bw "--tx-depth=$4" --noPeak --events --bidirectional)
		formula+=" / 2"
		;;
	latency)
		command=(latency ib_send_lat --events)
		formula="1e6 / (2 * x)"
		;;
	esac
	for _ in {1..10}; do
		_perftest_once "${command[@]}" "${options[@]}"
		if [[ $REPLY ]]; then
			REPLY=$(awk -v "x=$REPLY" "BEGIN { printf \"%.3f\", $formula }")
			return
		fi
	done
	die "perftest has failed ten times in a row"
}

# load_perftest write|send|exchange|latency SIZE DEPTH
load_perftest()
{
	local least=$(($2 > 65536 ? 2 * $3 : 512)) iterations

	if [[ ! ${_perftest_rates[$*]:-} ]]; then
		_perftest_rate "$least" "$@"
		_perftest_rates[$*]=${REPLY%.*}
	fi
	iterations=$((${_perftest_rates[$*]} * DURATION))
	meter_prepare
	meter_start
	_perftest_rate $((iterations > least ? iterations : least)) "$@"
	_perftest_rates[$*]=${REPLY%.*}
	reading "operations=$REPLY" seconds=1
	meter_stop
	meter_finish
}
