# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# What every suite against real Lustre starts with.

# shellcheck source=selftests/lib.sh
source "${BASH_SOURCE[0]%/*}/../lib.sh"
# shellcheck source=selftests/lib/lnet.sh
source "$SELFTESTS/lib/lnet.sh"
# shellcheck source=selftests/lib/lst.sh
source "$SELFTESTS/lib/lst.sh"

[[ ${KO_C-} ]] || fail "this suite needs --lustre, and a tree in which Lustre's ko2iblnd is built"

# The other one of two nodes.
PEER=$((3 - NODE))

# needs_lustre RELEASE WHAT
needs_lustre()
{
	lustre_is_from "$1" || skip "Lustre has $2 only from $1"
}

# For the last case of a run, after lnet_up. Before 2.16, C never frees a connection that it closes
# while a send is under way (LU-14499), and then waits for it for ever as it stops.
leave_old_c_running()
{
	if [[ $DRIVER == c ]] && ! lustre_is_from 2.16; then
		# shellcheck disable=SC2317 # It replaces the library's.
		lnet_unload() { :; }
	fi
}

# traffic [COMMAND [ARGUMENT]...]
# Runs COMMAND, or lst_verify_all, from node 1 against node 2, or against $SERVER if that is set.
# Every message must have been given back afterwards.
traffic()
{
	# On a busy host, 64 MiB can take longer than the default allows.
	[[ -d /sys/module/lnet_selftest ]] || lst_load rpc_timeout=280
	barrier
	on_node 1 lst_session "$(nid 1)" "${SERVER:-$(nid 2)}" "${@:-lst_verify_all}"
	barrier
	wait_for 60 lnet_is_idle
}

some_traffic()
{
	traffic lst_verify 1 4 8 4096 1048576
}

# assert_nodes_agree TEXT WHAT
# TEXT must be the same on both nodes, but for their addresses.
assert_nodes_agree()
{
	local text=${1//.$NODE@/.self@}

	echo "${text//.$PEER@/.peer@}" >"$SHARED/text$NODE"
	barrier
	on_node 1 assert_eq "$(<"$SHARED/text1")" "$(<"$SHARED/text2")" "$2"
	barrier
}

# Prints what can be configured about this node's nets.
net_settings()
{
	local hidden='_(count|samples|nsec)'

	# There C shows the number that it was given, though it only means "on".
	lustre_is_from 2.16 || hidden+='|map_on_demand'
	lnetctl net show -v 1 | grep -Ev "($hidden):"
}

# shape INTERFACE [DELAY [RATE]]
# Slows what this node sends, or ends that. The first call must come before any traffic: it stops
# the interface for a moment, and rxe fails the queue pair of a packet that is refused.
shape()
{
	tc qdisc replace dev "$1" root handle 1: netem delay "${2:-0ms}" rate "${3:-100gbit}"
}

# wait_for_link INTERFACE
# The kernel takes up to a second to announce that a link is up.
wait_for_link()
{
	wait_for 30 grep -qx up "/sys/class/net/$1/operstate"
}

# keep_parameter MODULE NAME
# It gets its present value back when the case ends.
keep_parameter()
{
	local file=/sys/module/$1/parameters/$2

	defer _write "$file" "$(<"$file")"
}

# set_parameter MODULE NAME VALUE
# For the length of the case.
set_parameter()
{
	keep_parameter "$1" "$2"
	_write "/sys/module/$1/parameters/$2" "$3"
}

_write()
{
	echo "$2" >"$1"
}
