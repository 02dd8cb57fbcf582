#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# A node of scripts/soak. Whenever the module is unloaded, it checks that it has finalized every
# message exactly once. Only node 2 is reset, so node 1's kernel sees the whole run.

# shellcheck source=selftests/lib.sh
source "$(dirname "$0")/../lib.sh"
# shellcheck source=selftests/lib/load.sh
source "$SELFTESTS/lib/load.sh"
set -euo pipefail

readonly SIZES=(0 1 160 3976 3977 4096 20000 65536 300000 1048576)
readonly DISTURBANCES=(nothing nothing flap loss reordering disconnect disconnect renewal reload
	device reset)
RANDOM=$(($2 + 1000 * NODE + BOOT))

# pick VALUE...
# Leaves one of them in $REPLY. A subshell would not advance the seeded sequence.
pick()
{
	REPLY=${*:RANDOM % $# + 1:1}
}

load_module()
{
	insmod "$KO" ipif_name=eth0 timeout=10 keepalive=3 pool_idle=5 ntx=16 fmr_pool_size=16 \
		peer_credits=$((8 << RANDOM % 3)) conns_per_peer=$((1 + RANDOM % 3)) \
		use_srq=$((RANDOM % 4 > 0)) cksum=$((RANDOM % 2))
}

random_load()
{
	local options

	pick put get
	options=(--op "$REPLY" --offset $((RANDOM % 4096)))
	pick "${SIZES[@]}"
	options+=(--size "$REPLY" --concurrency $((1 + RANDOM % (REPLY > 65536 ? 3 : 24))))
	pick --ack --ack --reenter --late=30
	load "${options[@]}" "$REPLY"
}

pause()
{
	sleep "$((RANDOM % $1)).$((RANDOM % 10))"
}

netem()
{
	tc qdisc change dev eth0 root netem limit 100000 "$@"
	pause 5
	tc qdisc change dev eth0 root netem limit 100000 loss 0% delay 0 reorder 0%
}

disturb()
{
	case $1 in
	flap)
		lab-link eth0 down
		pause 3
		lab-link eth0 up
		;;
	loss) netem loss $((1 + RANDOM % 5))% ;;
	reordering) netem delay 10ms reorder 25% ;;
	disconnect) tune test_partial_post 1 ;;
	renewal) tune queue_depth $((4 + RANDOM % 60)) ;;
	device)
		rdma link delete rdma0
		rdma link add rdma0 type "$PROVIDER" netdev eth0
		;;
	reset) on_node 2 lab-reset ;;
	esac
}

unload()
{
	assert_eq "$(messages corrupt)" 0 "corrupt PUTs"
	rmmod ko2iblnd
}

round()
{
	local disturbance result

	pick "${DISTURBANCES[@]}"
	disturbance=$REPLY
	echo "$disturbance" >>"$SHARED/disturbances"
	random_load
	random_load
	pause 4
	disturb "$disturbance"
	mend_rxe
	pause 4
	if [[ $disturbance == reload ]]; then
		abandon_loads
		unload
		load_module
	else
		stop_loads
		for result in /tmp/load[01]; do
			result=$(<"$result")
			echo "$(field "$result" completed) $(field "$result" failed) $(field "$result" bytes)"
		done >>"$SHARED/totals$NODE"
	fi
}

summarize()
{
	echo "Disturbances: $(sort "$SHARED/disturbances" | uniq -c | xargs)"
	awk '{ intact += $1; failed += $2; bytes += $3 }
		END { printf "%d transfers intact (%d MiB), %d failed, none corrupt\n", intact,
			bytes / 2^20, failed; exit !intact }' "$SHARED"/totals?
}

[[ -e $SHARED/end$NODE ]] || echo $((EPOCHSECONDS + $1 * 60)) >"$SHARED/end$NODE"
tc qdisc add dev eth0 root netem limit 100000
load_module
while ((EPOCHSECONDS < $(<"$SHARED/end$NODE"))); do
	round
done

tune test_partial_post 0
mend_rxe
barrier
recovers
barrier
wait_for 120 all_finalized
unload
if hunts_leaks; then
	assert_no_leaks
fi
on_node 1 summarize
