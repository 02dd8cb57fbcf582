#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Multi-rail with two interfaces, each with its own RDMA device, on one net and one segment.
#
# lab-options: --spare-nic

# shellcheck source=selftests/interop/lib.sh
source "$(dirname "$0")/lib.sh"

# lnet_selftest has a node talk to itself, and LNet may do that from one interface to the other.
sysctl -qw net.ipv4.conf.all.{arp_ignore=1,arp_announce=2,accept_local=1}
ip address add "192.0.2.10$NODE/24" dev spare0
ip link set spare0 up
ip route add 192.0.2.0/24 dev spare0 table 100
ip rule add from "192.0.2.10$NODE" table 100
rdma link add rdma1 type rxe netdev spare0

both_carry_traffic()
{
	local sent

	lnet_up "$1"
	lnet_add o2ib eth0,spare0
	barrier
	on_node 1 lnetctl discover "$(nid 2)" >/dev/null
	traffic lst_verify 4 8 8 4096 65536

	mapfile -t sent < <(lnetctl net show --net o2ib -v | sed -n 's/^ *send_count: //p')
	assert_eq "${#sent[@]}" 2 "the interfaces"
	assert_ge "${sent[0]}" 10 "the messages of eth0"
	assert_ge "${sent[1]}" 10 "the messages of spare0"
}

for pairing in "rust rust" "rust c" "c rust"; do
	test_case "both interfaces carry traffic: ${pairing/ / to }" both_carry_traffic "$pairing"
done
run_cases
