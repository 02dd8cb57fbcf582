# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# The frame of every suite: cases, clean-up and KTAP. See Documentation/lab.md.
#
# On the lab's nodes, each case runs on all of them at once and passes only if it
# passes on all. Node 1 reports for everyone.

SELFTESTS=$(realpath "${BASH_SOURCE[0]%/*}")
CHECKOUT=${SELFTESTS%/*}

readonly KSFT_PASS=0 KSFT_FAIL=1 KSFT_SKIP=4

# shellcheck source=selftests/lib/assert.sh
source "$SELFTESTS/lib/assert.sh"
if [[ -v LAB_STAGE ]]; then
	# shellcheck source=selftests/lib/guest.sh
	source "$SELFTESTS/lib/guest.sh"
else
	# shellcheck source=selftests/lib/host.sh
	source "$SELFTESTS/lib/host.sh"
fi

_case_names=()
_case_commands=()
_deferred=()

# test_case NAME COMMAND [ARGUMENT]...
# Adds a case. It runs in a subshell, and fails at the first command that fails.
test_case()
{
	local arguments=("${@:2}")

	[[ $1 =~ ${KO2IBLND_CASES:-.} && $1 =~ ${SUBSET:-.} ]] || return 0
	_case_names+=("$1")
	_case_commands+=("${arguments[*]@Q}")
}

# defer COMMAND [ARGUMENT]...
# Runs COMMAND, latest first, once all nodes have left the case, however they left
# it. If COMMAND fails, so does the case. Outside a case, it runs after the last one.
defer()
{
	_deferred+=("${*@Q}")
}

# skip REASON
skip()
{
	echo "skipped: $*" >&2
	exit "$KSFT_SKIP"
}

_run_deferred()
{
	local index status=0

	for ((index = ${#_deferred[@]} - 1; index >= 0; index--)); do
		if ! (eval "${_deferred[index]}"); then
			echo "clean-up failed: ${_deferred[index]}" >&2
			status=1
		fi
	done
	return "$status"
}

# A failure in a subshell counts only if it goes on to fail the case's own shell.
_note_failure()
{
	((BASHPID == _case_pid)) || return 0
	_command_failed=yes
	_complain "status $1 from: $2"
}

_leave_case()
{
	local status=$1

	trap - ERR
	set +e
	# A command that happens to exit with KSFT_SKIP has failed, not skipped.
	[[ -v _command_failed ]] && status=$KSFT_FAIL
	_gather "leaving:$status"
	# On real hosts one node may find in mid-case that it must skip, while the other waits.
	if [[ -v LAB_HOSTS && -v _left_behind && $REPLY == *"leaving:$KSFT_SKIP"* ]]; then
		status=$KSFT_SKIP
	fi
	_run_deferred || status=$KSFT_FAIL
	exit "$status"
}

# Call this outside any condition, where bash would ignore "set -e".
_run_case()
(
	_deferred=()
	trap '_leave_case $?' EXIT
	_case_pid=$BASHPID
	trap '_note_failure $? "$BASH_COMMAND"' ERR
	set -eEu -o pipefail
	shopt -s inherit_errexit
	eval "$1"
	exit "$KSFT_PASS"
)

# _report_case NUMBER NAME STATUS
# Merges this node's status with the others', and returns whether the case held.
_report_case()
{
	local statuses index failed=() skipped=

	# A node whose case was killed has missed the others' first gather.
	while true; do
		if ! _gather "$3"; then
			_report "not ok $1 $2 # $REPLY"
			return 1
		fi
		[[ $REPLY == *leaving* ]] || break
	done

	read -ra statuses <<<"$REPLY"
	for index in "${!statuses[@]}"; do
		case ${statuses[index]} in
		"$KSFT_PASS") ;;
		"$KSFT_SKIP") skipped=" # SKIP" ;;
		*) failed+=("$((index + 1))") ;;
		esac
	done

	if ((${#failed[@]})); then
		_report "not ok $1 $2${LAB_STAGE:+ # failed on node ${failed[*]}}"
		return 1
	fi
	_report "ok $1 $2$skipped"
}

# Runs the cases in order. This is a suite's last command, and gives its exit status.
run_cases()
{
	local _index _start _result=$KSFT_PASS

	set +e
	if hunts_leaks; then
		KO2IBLND_CASES=. SUBSET=. test_case "kmemleak finds nothing" assert_no_leaks
	fi
	_report "KTAP version 1"
	_report "1..${#_case_names[@]}"
	_gather ready
	for _index in "${!_case_names[@]}"; do
		_start=$SECONDS
		_run_case "${_case_commands[_index]}" >&2
		_report_case "$((_index + 1))" "${_case_names[_index]}" $? || _result=$KSFT_FAIL
		((SECONDS - _start < 10)) || _report "# that took $((SECONDS - _start)) s"
	done
	_run_deferred >&2 || _result=$KSFT_FAIL
	return "$_result"
}
