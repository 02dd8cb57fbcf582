# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Requests from a guest to the lab on the host (scripts/lablib/node.py).
#
# A request travels among the script's output, so everything printed before it
# has reached the host when it is served. It names a pipe for the reply, which
# lets any number of processes have requests under way.

# lab_request VERB [ARGUMENT]...
# Returns the lab's status, and leaves its text in $REPLY.
lab_request()
{
	local pipe status

	exec {pipe}<> <(:)
	printf '\036lab-request %s %s\n' "/proc/$BASHPID/fd/$pipe" "${*//$'\n'/ }" >/run/lab/output
	IFS=' ' read -r -u "$pipe" status REPLY
	exec {pipe}<&-
	return "$status"
}

# lab_command NAME VERB [ARGUMENT]...
# The same for a command called NAME, which explains a failure.
lab_command()
{
	lab_request "${@:2}" && return
	echo "$1: $REPLY" >&2
	return 1
}

# Hands each reply on standard input to its requester, if that is still there.
lab_deliver_replies()
{
	local pipe reply

	while IFS=' ' read -r pipe reply; do
		if [[ -p $pipe ]]; then
			echo "$reply" >"$pipe"
		fi
	done
}
