# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Driving lnet_selftest, for tests and benchmarks. It needs lnet.sh, but not the test frame.
#
# Every node calls lst_load once its nets are up. The client then calls the rest.
# A LOAD is what "lst add_test" takes, such as "ping" or "brw read size=1M check=full".

_lst_batch=0

_lst()
{
	LST_OUTPUT=$(lst "$@" 2>&1) && return
	echo "lst $*: $LST_OUTPUT" >&2
	return 1
}

# lst_load [PARAMETER]...
# shellcheck disable=SC2120 # Most callers want the defaults.
lst_load()
{
	modprobe lnet_selftest "$@"
}

# lst_begin CLIENT_NID SERVER_NID
lst_begin()
{
	export LST_SESSION=$BASHPID
	_lst new_session --force --timeout 600 session &&
		_lst add_group client "$1" &&
		_lst add_group server "$2"
}

lst_end()
{
	_lst end_session
}

# lst_start LOOPS CONCURRENCY LOAD...
# Starts LOOPS * CONCURRENCY requests of each LOAD, all at once. -1 loops until lst_stop.
lst_start()
{
	local load words

	_lst add_batch "b$((++_lst_batch))" || return
	for load in "${@:3}"; do
		read -ra words <<<"$load"
		_lst add_test --batch "b$_lst_batch" --loop "$1" --concurrency "$2" \
			--from client --to server "${words[@]}" || return
	done
	_lst run "b$_lst_batch"
}

# Waits for the end of what lst_start began.
lst_wait()
{
	local deadline=$((SECONDS + 300))

	while ((SECONDS < deadline)); do
		_lst query "b$_lst_batch" || return
		[[ $LST_OUTPUT == *'is stopped'* ]] && return
		sleep 0.2
	done
	echo "the batch has not ended: $LST_OUTPUT" >&2
	return 1
}

lst_stop()
{
	_lst stop "b$_lst_batch" && lst_wait
}

# Fails if a request of this session has failed, or its data was wrong, on either node.
lst_check()
{
	_lst show_error --session client server || return
	[[ $LST_OUTPUT == *'Total 0 error nodes in client'*'Total 0 error nodes in server'* ]] &&
		return
	echo "$LST_OUTPUT" >&2
	return 1
}

# Prints the payload bytes that this node has sent and received.
_lst_bytes()
{
	local stats

	stats=$(lnetctl stats show)
	echo $(($(yaml_value send_length <<<"$stats") + $(yaml_value recv_length <<<"$stats")))
}

# lst_rate SECONDS CONCURRENCY LOAD
# Prints the requests per second of a steady LOAD. "lst stat" counts LNet's messages instead.
lst_rate()
{
	local per_request=1 before after start end

	# Besides the request, a client sends the data of a write.
	[[ $3 != *write* ]] || per_request=2
	lst_start -1 "$2" "$3" || return
	sleep 1
	before=$(lnet_stat send_count) start=${EPOCHREALTIME/[.,]/}
	sleep "$1"
	after=$(lnet_stat send_count) end=${EPOCHREALTIME/[.,]/}
	lst_stop && lst_check || return

	end=$(((after - before) * 100000000 / per_request / (end - start)))
	printf '%d.%02d\n' $((end / 100)) $((end % 100))
}

# lst_verify LOOPS CONCURRENCY OFFSET SIZE...
# Reads and writes each SIZE, less OFFSET, and checks every byte.
lst_verify()
{
	local size operation loads=() expected

	expected=$(_lst_bytes)
	for size in "${@:4}"; do
		for operation in read write; do
			loads+=("brw $operation check=full size=$((size - $3)) off=$3")
			expected=$((expected + $1 * $2 * (size - $3)))
		done
	done
	lst_start "$1" "$2" "${loads[@]}" && lst_wait && lst_check || return
	(($(_lst_bytes) >= expected)) && return
	echo "too few bytes were moved by: ${loads[*]}" >&2
	return 1
}

# Pings, and moves 4 KiB, 64 KiB and 1 MiB each way: singly, 32 at once, and unaligned.
lst_verify_all()
{
	local sizes=(4096 65536 1048576) size

	lst_start 20 1 ping && lst_wait && lst_start 4 32 ping && lst_wait || return
	for size in "${sizes[@]}"; do
		lst_verify 2 1 0 "$size" || return
	done
	lst_verify 1 32 0 "${sizes[@]}" &&
		lst_verify 1 2 8 "${sizes[@]}" &&
		lst_verify 1 2 2048 "${sizes[@]}"
}

# lst_session CLIENT_NID SERVER_NID COMMAND [ARGUMENT]...
lst_session()
{
	local status=0

	lst_begin "$1" "$2" && "${@:3}" || status=$?
	lst_end && return "$status"
}
