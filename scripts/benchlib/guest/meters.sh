# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# What watches a load: $METER is time, instructions, events or profile.
#
# A load calls meter_start and meter_stop, which are quick, around the stretch that counts.
# What is slow happens outside it, in meter_prepare and meter_finish.

readonly TRACING=/sys/kernel/tracing

_meter()
{
	if declare -F "_${METER}_$1" >/dev/null; then
		"_${METER}_$1"
	fi
}

meter_prepare()
{
	_meter prepare
	barrier
}

meter_start()
{
	_meter start
}

meter_stop()
{
	_meter stop
}

meter_finish()
{
	_meter finish
}

# time: how long the CPUs were not idle.

_busy_micros()
{
	local idle

	read -r _ idle </proc/uptime
	# shellcheck disable=SC2154 # From main.sh.
	REPLY=$((${EPOCHREALTIME/./} * vcpus - 10#${idle/./} * 10000))
}

_time_start()
{
	_busy_micros
	_before=$REPLY
}

_time_stop()
{
	_busy_micros
	reading "busy_us=$((REPLY - _before))"
}

# instructions: QEMU's count, which needs --icount.

_instructions_start()
{
	lab_command instructions instructions
	_before=$REPLY
}

_instructions_stop()
{
	lab_command instructions instructions
	reading "instructions=$((REPLY - _before))"
}

# events: calls of the provider and the scheduler, by kprobes, so alike for every driver.

declare -A _hits

# _probe EVENT FUNCTION...
# Providers name their functions differently, so any one of them will do.
_probe()
{
	local function found=

	for function in "${@:2}"; do
		if echo "p:bench/${1//-/_}__${function#*:} $function" 2>/dev/null \
			>>"$TRACING/kprobe_events"; then
			found=yes
		fi
	done
	[[ $found ]] || die "cannot count $1: no kprobe can be put on ${*:2}"
}

_events_prepare()
{
	local instance=$TRACING/instances/bench event verb=${PROVIDER}_

	# The imitation hands a doorbell's requests to soft-RoCE one by one.
	[[ -z ${ADAPTER-} || $DRIVER == c ]] || verb=o2ib_imitation:
	_probe doorbells "${verb}post_send"
	_probe receive-posts "$verb"post_{recv,receive,srq_recv}
	_probe cq-arms "$verb"{req_notify_cq,arm_cq}
	_probe registrations ib_map_mr_sg
	_probe wake-ups try_to_wake_up
	echo "r:bench/polls__ ${verb}poll_cq found=\$retval:s32" >>"$TRACING/kprobe_events"

	# Hits are counted whatever the filter. Only the polls are worth recording.
	mkdir "$instance"
	echo 0 >"$instance/tracing_on"
	echo 0 >"$instance/options/context-info"
	for event in "$instance"/events/bench/*__?*; do
		echo "common_pid < 0" >"$event/filter"
	done
	echo 1 >"$instance/events/bench/enable"
}

# _add_hits SIGN
_add_hits()
{
	local name hits

	while read -r name hits _; do
		[[ $name == *__* ]] || continue
		name=${name%%__*}
		_hits[$name]=$((${_hits[$name]:-0} + $1 * hits))
	done <<<"$(<"$TRACING/kprobe_profile")"
}

_events_start()
{
	_hits=()
	_add_hits -1
	echo 1 >"$TRACING/instances/bench/tracing_on"
}

_events_stop()
{
	_add_hits 1
	echo 0 >"$TRACING/instances/bench/tracing_on"
}

# The buffer may have kept only the latest polls, so completions go by their mean.
_events_finish()
{
	local instance=$TRACING/instances/bench name

	echo 0 >"$instance/events/bench/enable"
	for name in "${!_hits[@]}"; do
		reading "${name//_/-}=${_hits[$name]}"
	done
	reading "completions=$(awk -F found= -v "polls=${_hits[polls]}" '
		NF == 2 { sum += $2; seen++ }
		END { printf "%.0f", seen ? polls * sum / seen : 0 }
	' "$instance/trace")"
	rmdir "$instance"
	echo "-:bench/" >>"$TRACING/dynamic_events"
}

# profile: the kernel's stacks, which are left in $SHARED with what names them.

# _perf enable|disable|stop
_perf()
{
	echo "$1" >&"$_perf_control"
	read -rt 120 -u "$_perf_answers" _ || die "perf does not answer"
}

_profile_prepare()
{
	# Before the load, as that may unload the driver.
	dd if=/proc/kallsyms of="$SHARED/node$NODE.kallsyms" obs=256K status=none
	exec {_perf_control}<> <(:) {_perf_answers}<> <(:)
	perf record --quiet --all-cpus -g --kernel-callchains --event cpu-clock --freq 499 \
		--no-buildid --no-bpf-event --mmap-pages 16M --delay -1 \
		--control "fd:$_perf_control,$_perf_answers" --output /run/lab/perf.data &
	_perf_process=$!
	_perf disable
}

_profile_start()
{
	_perf enable
}

_profile_stop()
{
	_perf disable
}

_profile_finish()
{
	local file

	_perf stop
	wait "$_perf_process"
	cp /run/lab/perf.data "$SHARED/node$NODE.data"
	ps -eLo tid=,comm= >"$SHARED/node$NODE.tasks"
	for file in "$LNET_DEBUGFS"/{interfaces,pollers,pools}; do
		[[ ! -e $file ]] || echo "${file##*/}: $(<"$file")"
	done >"$SHARED/node$NODE.counters"
}
