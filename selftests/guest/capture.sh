#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Node 1 connects, and causes one exchange of each kind.
set -euo pipefail

# Wireshark knows only the plain protocol.
insmod "$KO" eager_size=0 ipif_name=eth0 net_number=3 peer_credits=16 tos=104 retry_count=4 rnr_retry_count=3 \
	use_srq=0
barrier
if ((NODE == 1)); then
	bench=(o2ibctl bench 192.0.2.2@o2ib3 --bare --count 1)
	o2ibctl ping 192.0.2.2@o2ib3
	"${bench[@]}" --op put --size 5000 --truncate 4500
	"${bench[@]}" --op put --size 6000 --no-match
	"${bench[@]}" --op get --size 7000
fi >/dev/null
barrier
sed 's/.* stamp=\([0-9]*\).*/\1/' /sys/kernel/debug/ko2iblnd/interfaces >"$SHARED/stamp$NODE"
rmmod ko2iblnd
