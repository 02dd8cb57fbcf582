#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Node 2 is reset while node 1 has every queue of four connections full.

# shellcheck source=selftests/lib.sh
source "$(dirname "$0")/../lib.sh"
# shellcheck source=selftests/lib/load.sh
source "$SELFTESTS/lib/load.sh"
set -euo pipefail

is_full()
{
	(($(grep -Ec ' credits=0 .* queued=[1-9]' "$DEBUGFS/connections") == 4))
}

insmod "$KO" ipif_name=eth0 peer_credits=255 credits=2048 conns_per_peer=4 timeout=600
if ((BOOT == 1)); then
	barrier
	on_node 1 o2ibctl ping "$PEER"
	on_node 1 wait_for 60 interface_has conns 4
	on_node 1 load --size 8 --concurrency 1024 --late 60000
	on_node 1 load --size 8 --concurrency 1024 --late 60000
	on_node 1 wait_for 120 is_full
	on_node 1 abandon_loads
	barrier
	on_node 2 lab-reset
fi

# Node 2's first request shows node 1 that its connections are stale.
on_node 2 recovers
barrier
if ((NODE == 1)); then
	wait_for 60 all_finalized
	# The CM closes those whose queue pair numbers come up again, before the driver can.
	assert_eq $(($(counter close stale) + $(counter close peer_closed))) 4 "the closes"
	assert_ge "$(messages failed)" 1000 "the messages that failed"
	recovers
fi
barrier
rmmod ko2iblnd
