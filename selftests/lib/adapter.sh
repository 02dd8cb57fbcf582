# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# The controls of the imitated adapter, for a run with --adapter or --dma.

readonly _IMITATION=/sys/module/o2ib_imitation/parameters

# imitated NAME
# Prints one of its counters.
imitated()
{
	echo "$(<"$_IMITATION/$1")"
}

_imitate()
{
	echo "$2" >"$_IMITATION/$1"
}

# imitate NAME VALUE
# Sets a counter or a property until the case ends.
imitate()
{
	defer _imitate "$1" "$(imitated "$1")"
	_imitate "$@"
}

# raise cq_error|srq_error|device_fatal|port_active
raise()
{
	_imitate raise "$1"
}

# Whether connections share receive queues on this run's device.
shares_receives()
{
	[[ $PROVIDER != siw && ! ${ADAPTER-} =~ bnxt_re|irdma|qedr ]]
}
