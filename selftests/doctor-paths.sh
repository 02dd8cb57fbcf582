#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Stages faults of the network under the driver, which "o2ibctl doctor" on node 1 must name alone.
#
# lab-variant: rxe

# shellcheck source=selftests/lib.sh
source "$(dirname "$0")/lib.sh"
# shellcheck source=selftests/lib/standalone.sh
source "$SELFTESTS/lib/standalone.sh"
# shellcheck source=selftests/lib/doctor.sh
source "$SELFTESTS/lib/doctor.sh"

# staged FUNCTION [ARGUMENT]...
# Runs it on node 1, once that has a connection.
staged()
{
	standalone_up
	((NODE == 1)) || return 0
	o2ibctl ping "$PEER" --timeout 60
	"$@"
}

# impair all|rdma NETEM_OPTION...
# For the length of the case.
impair()
{
	local -A matches=([all]="u32 0 0" [rdma]="ip protocol 17 0xff")

	tc qdisc replace dev eth0 parent 1:4 netem "${@:2}"
	# shellcheck disable=SC2086 # Several words.
	tc filter add dev eth0 parent 1: protocol ip u32 match ${matches[$1]} flowid 1:4
	defer tc filter del dev eth0 parent 1:
}

# load OPTION...
load()
{
	o2ibctl bench "$PEER" --time 3600 "$@" >/dev/null 2>&1 &
	defer end_job $!
}

under_load()
{
	load --size 64K --concurrency 4
	raises_no_alarm "$PEER"
	assert_match "$SURVEY" '"driver":"rust","depth":8,"mtu":4200,.*"loss_percent":0.0'
}

# With 3%, about one run in 10,000 sees no loss.
loss()
{
	impair all loss "$1%"
	diagnoses problem:packet_loss "to $PEER has [0-9.]+% packet loss.*cable" "$PEER"
	assert_match "$(alarms)" '^packet_loss( port_errors)?$'
	assert_no_match "$FINDINGS" 'smaller MTU|same MTU'
}

no_icmp()
{
	drop_packets match ip protocol 1 0xff
	diagnoses unknown:path 'loss and the MTU .* could not be checked.*no ICMP echo' "$PEER"
	assert_eq "$(alarms)" '' "the faults"
}

# slow REGEX NETEM_OPTION...
slow()
{
	impair all "${@:2}"
	finds_only warning:slow_link "$1" "$PEER"
}

sees_retransmissions()
{
	[[ $(o2ibctl doctor --json) == *'"warning","check":"port_errors"'*rcvd_seq_err*'flow control'* ]]
}

# Echoes don't show loss that strikes only RDMA, as that of missing flow control does.
rdma_loss()
{
	impair rdma loss 3%
	load --size 1M --concurrency 2 --keep-going
	# rxe is silent for up to a second after some losses, so a look may come too soon.
	wait_for 60 sees_retransmissions
}

# No software device has damaged packets, so a file that counts up stands in for the counter.
port_errors()
{
	local counter=/sys/class/net/eth0/statistics/rx_crc_errors

	echo 1000000 >/tmp/errors
	mount --bind /tmp/errors $counter
	defer umount $counter
	raises_no_alarm
	(for ((count = 1000000; ; count++)); do
		echo $count 1<>/tmp/errors
		sleep 0.1
	done) &
	defer kill $!
	finds_only warning:port_errors 'rising: rx_crc_errors by [1-9].*cable'
}

has_waited()
{
	(($(field "$(<"$DEBUGFS/peers")" oldest_ms) > 8000))
}

hung_peer()
{
	load --size 64K --concurrency 1 --late 60000
	wait_for 60 has_waited
	finds_only problem:hung_peer "has waited [0-9.]+ s for $PEER, and no data moves" "$PEER"
	assert_match "$(o2ibctl top)" "$PEER .* 100% "
	assert_fails "$PEER +hung +yes" o2ibctl survey
}

# readdress [ADDRESS/PREFIX]
readdress()
{
	defer ip address replace "192.0.2.$NODE/24" dev eth0
	defer ip address flush dev eth0
	ip address flush dev eth0
	[[ ! ${1-} ]] || ip address add "$1" dev eth0
}

address_gone()
{
	readdress
	wait_for 60 interface_has link down
	finds_only problem:interface_down "$SELF is down: its address 192.0.2.1 is gone.*address add" \
		"$PEER"
	assert_fails "This node's $SELF is down" o2ibctl survey "$PEER" --timeout 1
}

# As while 802.1X authenticates it.
dormant()
{
	defer wait_for 60 grep -qx up /sys/class/net/eth0/operstate
	defer ip link set eth0 state up
	ip link set eth0 state dormant
	wait_for 60 interface_has link down
	finds_only problem:interface_down "$SELF is down: its link has a carrier, but.*operstate" "$PEER"
}

# prefixes_disagree ADDRESS_OF_NODE_1 ADDRESS_OF_NODE_2 LEVEL:CHECK REGEX
prefixes_disagree()
{
	local addresses=(- "$1" "$2")

	readdress "${addresses[NODE]}"
	standalone_up
	on_node 1 finds_only "$3" "$4" 192.0.2.200 --timeout 60
}

# A macvlan is a second interface on the same wire.
shared_subnet()
{
	ip link add rail1 link eth0 up type macvlan
	defer ip link del rail1
	ip address add 192.0.2.101/24 dev rail1
	finds_only warning:arp_flux 'rail1 is in the same subnet as 192.0.2.1/24 on eth0.*arp_ignore=1'
	set_sysctl net.ipv4.conf.all.arp_ignore 1
	raises_no_alarm

	ip address add 192.0.2.102/25 dev rail1
	diagnoses warning:prefix_mismatch '192.0.2.1/24 on eth0 and 192.0.2.102/25 on rail1'
	ip address del 192.0.2.102/25 dev rail1

	ip route prepend 192.0.2.0/24 dev rail1
	finds_only warning:missing_rule 'leave by rail1.*ip rule add from 192.0.2.1 table N'
	# The remedy works as it is written.
	defer ip rule del table 77
	defer ip route flush table 77
	sh -ec "$(jq -r '.findings[] | select(.check == "missing_rule") | .remedy' <<<"$FINDINGS" |
		sed 's/.*: //; s/table N/table 77/g')"
	raises_no_alarm "$PEER"
}

tc qdisc add dev eth0 root handle 1: prio bands 4
tc qdisc add dev eth0 parent 1:4 netem
allow_dropping
test_case "no alarm under load" staged under_load
test_case "3% of the packets are lost" staged loss 3
test_case "20% of the packets are lost" staged loss 20
test_case "a peer that answers no echo is not called sound" staged no_icmp
test_case "a link has a low rate" staged slow 'pass at only [45]\.. Mbit/s' rate 5mbit
test_case "a link has a long delay" staged slow 'quickest echo took' delay 60ms
test_case "only RDMA packets are lost" staged rdma_loss
test_case "a port's errors rise" staged port_errors
test_case "only a bulk transfer waits for a hung peer" staged hung_peer
test_case "two interfaces share a subnet" staged shared_subnet
test_case "the interface's address is gone" staged address_gone
test_case "the link has a carrier, and is dormant" staged dormant
test_case "this node's prefix leaves the peer out" prefixes_disagree 192.0.2.1/25 192.0.2.200/24 \
	warning:prefix_mismatch 'outside the subnet of 192.0.2.1/25 on eth0'
test_case "the peer's prefix leaves this node out" prefixes_disagree 192.0.2.1/24 192.0.2.200/25 \
	problem:prefix_mismatch 'no route back, as when its prefix'
run_cases
