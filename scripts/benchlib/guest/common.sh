# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Small helpers. They start no program, which would be measured too.

exec {_never}<> <(:)

die()
{
	echo "$*" >&2
	exit 1
}

is_client()
{
	((NODE == 1))
}

barrier()
{
	lab_command barrier barrier
}

# from_client VALUE
# Waits for the other node, and leaves the client's VALUE in $REPLY.
from_client()
{
	lab_command gather gather "$1"
	REPLY=${REPLY%%$'\t'*}
}

# pause SECONDS
pause()
{
	read -rt "$1" -u "$_never" || true
}

# reading KEY=NUMBER...
# Reports to scripts/benchlib/trial.py.
reading()
{
	echo "reading $STEP $*"
}

# json_number TEXT KEY
# Leaves the value in $REPLY.
json_number()
{
	[[ $1 =~ \"$2\":\ *([0-9.e+-]+) ]] || die "there is no $2 in: $1"
	REPLY=${BASH_REMATCH[1]}
}
