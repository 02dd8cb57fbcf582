# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Impairments of what this node sends on eth0. A connection should survive each of them: with the
# default retry_count, RoCE goes on retransmitting for about three seconds.

# Call this before any traffic. Adding a qdisc makes the interface refuse packets for a moment,
# which fails a queue pair on rxe whatever the driver. Changing one does not.
allow_impairing()
{
	tc qdisc replace dev eth0 root netem limit 100000
}

# Has the running tc change the qdisc, and waits until it has.
_netem()
{
	printf 'qdisc %s\n' "change dev eth0 root netem limit 100000 $*" "show dev eth0" >&"${TC[1]}"
	read -ru "${TC[0]}" _
}

# impair SECONDS NETEM_OPTION...
# No program is started while it lasts. On a busy node that can take seconds, which would turn a
# brief outage into one that no connection survives.
impair()
(
	coproc TC { tc -batch -; }
	_netem "${@:2}"
	# tc has no more to say, so this sleeps.
	read -rt "$1" -u "${TC[0]}" _ || true
	_netem loss 0% duplicate 0% delay 0 reorder 0%
)

# outages COUNT SECONDS
# Nothing gets through for SECONDS. Each time, traffic then has a second or two to start again.
outages()
{
	local round

	for ((round = 0; round < $1; round++)); do
		impair "$2" loss 100%
		sleep 1.5
	done
}

# lose PERCENT [SECONDS]
lose()
{
	impair "${2:-3}" loss "$1%"
}

# reorder [SECONDS]
reorder()
{
	impair "${1:-3}" delay 5ms reorder 25%
}

# duplicate [SECONDS]
duplicate()
{
	impair "${1:-3}" duplicate 5%
}

# Prints one of rxe's counters.
rxe_counter()
{
	[[ $(rdma statistic show link rdma0/1) =~ \ $1\ ([0-9]+) ]]
	echo "${BASH_REMATCH[1]}"
}

# Prints the numbers of this node's connected queue pairs, whichever driver has them.
queue_pairs()
{
	rdma resource show qp | sed -n 's/.*lqpn \([0-9]*\) .*type RC .*/\1/p' | sort
}
