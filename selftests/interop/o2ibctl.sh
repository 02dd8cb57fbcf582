#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# o2ibctl on node 1, whose host is LNet, with Lustre's own driver on node 2.

# shellcheck source=selftests/interop/lib.sh
source "$(dirname "$0")/lib.sh"
# shellcheck source=selftests/lib/doctor.sh
source "$SELFTESTS/lib/doctor.sh"

readonly OTHER=192.0.2.2@o2ib

# up_with PARAMETERS_OF_NODE_1 PARAMETERS_OF_NODE_2 [NET_OF_NODE_2]
up_with()
{
	local parameters nets=(o2ib "${3:-o2ib}")

	read -ra parameters <<<"${!NODE}"
	lnet_up "rust c" "${parameters[@]}"
	lnet_add "${nets[NODE - 1]}" eth0
	barrier
}

commands()
{
	up_with '' ''
	((NODE == 1)) || return 0
	assert_match "$(o2ibctl ping "$OTHER")" "answered in .* with $OTHER"
	assert_match "$(o2ibctl survey)" "LOSS.$OTHER +ok +yes +c +8 +4200 .*Faulty peers: 0 of 1"
	assert_fails 'node absent' o2ibctl ping 192.0.2.9@o2ib --timeout 60
	assert_fails lnet_selftest o2ibctl bench "$OTHER"
	assert_match "$(o2ibctl peers)" "$OTHER +1 +8 "
	assert_match "$(o2ibctl top --interval 0.1)" "$OTHER "
	assert_match "$(o2ibctl stats)" 'on eth0 .rdma0., link up, lnet host'
	assert_eq "$(o2ibctl set timeout=20)" timeout=20
	o2ibctl stats --prometheus | promtool check metrics
	FINDINGS=$(o2ibctl doctor "$OTHER") || fail "doctor found a fault: $FINDINGS"
	assert_no_match "$FINDINGS" 'PROBLEM|warning|unknown'
	assert_fails '192.0.2.9@o2ib +absent.*1 of 2' o2ibctl survey '192.0.2.[2,9]'
}

on_a_node_with_c()
{
	up_with '' ''
	((NODE == 2)) || return 0
	raises_no_alarm 192.0.2.1
	assert_match "$FINDINGS" "Lustre's own ko2iblnd is up as $OTHER.*\"lnet_credits\""
	assert_match "$FINDINGS" '"unknown","check":"traffic".*keeps no statistics.*echoes'
	finds_only problem:unreachable 'does not answer' 192.0.2.9
	o2ibctl report --output /tmp/r.tar.gz
	assert_match "$(tar -xzOf /tmp/r.tar.gz --wildcards '*/lnet/peers')" 192.0.2.1@o2ib
	tc qdisc change dev eth0 root handle 1: netem loss 3%
	defer shape eth0
	diagnoses problem:packet_loss 'packet loss' 192.0.2.1
}

unreadable_tables()
{
	up_with '' ''
	((NODE == 1)) || return 0
	mount -t tmpfs none /sys/kernel/debug/lnet
	defer umount /sys/kernel/debug/lnet
	diagnoses unknown:lnet_credits 'cannot read /sys/kernel/debug/lnet/peers'
	assert_no_match "$FINDINGS" '"complete":true'
}

overridden()
{
	lnet_up "rust c" peer_credits=32
	lnet_add o2ib eth0 --peer-credits 16
	configure a.conf 'options ko2iblnd peer_credits=32'
	on_node 1 finds_only warning:option_overridden "by LNet's configuration.* has 16"
	lnetctl export --backup >/tmp/lnet.conf
	finds_only warning:option_overridden 'lnet.conf:[0-9]+, which gives o2ib 16' \
		--lnet-conf /tmp/lnet.conf
	sed -i 's/^ \{8\}/\t/' /tmp/lnet.conf
	# lnetctl really cannot read what doctor says that it can't. Before 2.17 it never returns.
	if lustre_is_from 2.17; then
		assert_fails 'token|tab' lnetctl import --show /tmp/lnet.conf
	fi
	diagnoses problem:option_syntax 'indented by tabs.*gives o2ib 16' --lnet-conf /tmp/lnet.conf
}

healthy_under_load()
{
	up_with peer_credits=32 peer_credits=32
	traffic no_alarm_under_load "$OTHER"
}

no_net()
{
	lnet_up "rust c"
	on_node 1 diagnoses problem:no_net 'lnetctl net add' --interface eth0
}

# staged LEVEL:CHECK REGEX UP_WITH_ARGUMENT...
staged()
{
	up_with "${@:3}"
	on_node 1 diagnoses "$1" "$2" "$OTHER"
}

mtu_mismatch()
{
	on_node 2 drop_large_packets
	staged problem:mtu_mismatch 'MTU of 9000.*2044 bytes pass' '' ''
}

sees_starvation()
{
	[[ $(o2ibctl doctor --json) == *credit_starvation*"LNet has used all its credits for $OTHER"* ]]
}

# Node 1 has far more requests to send than LNet has credits, on a link that delays them.
overload()
{
	shape eth0 100ms
	lst_start -1 64 ping
	wait_for 60 sees_starvation
	shape eth0
	lst_stop
}

credit_starvation()
{
	up_with '' ''
	traffic overload
}

shape eth0
test_case "every command works, or says what to use" commands
test_case "doctor and survey on a node that runs C" on_a_node_with_c
test_case "doctor and survey: no alarm under load" healthy_under_load
test_case "doctor: LNet's tables cannot be read" unreadable_tables
test_case "doctor: LNet's configuration overrides modprobe.d" overridden
test_case "doctor: LNet has no net" no_net
test_case "doctor: another service port" staged problem:no_listener 'port 988' service=988 ''
test_case "doctor: a wrong net number" staged problem:wrong_net 'number is not 0' '' '' o2ib1
test_case "doctor: an unprivileged port" staged problem:privileged_port unprivileged \
	use_privileged_port=0 require_privileged_port=1
test_case "doctor: a lowered depth" staged warning:depth_lowered 'depth of 8.*offers 32' \
	peer_credits=32 peer_credits=8
test_case "doctor: a smaller MTU on the path" mtu_mismatch
test_case "doctor: LNet runs out of credits" credit_starvation
run_cases
