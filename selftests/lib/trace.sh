# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# The driver's tracepoints.

readonly TRACING=/sys/kernel/tracing

# trace EVENT...
# Records these events, named without their prefix, until the module is unloaded.
trace()
{
	local event

	: >$TRACING/trace
	for event; do
		echo 1 >"$TRACING/events/ko2iblnd/o2ib_$event/enable"
	done
}

# traced EVENT
# Prints the fields of each such event.
traced()
{
	sed -n "s/.* o2ib_$1: //p" $TRACING/trace
}

# traced_cpus EVENT
# Prints the CPUs that it happened on.
traced_cpus()
{
	grep -Po "\[0*\K\d+(?=\].* o2ib_$1:)" $TRACING/trace | sort -nu | xargs
}
