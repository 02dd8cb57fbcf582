#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Links, addresses and RDMA devices that go and come back, with no reload.
# siw itself can hang if it is unloaded with traffic on it, so only its link is removed.
#
# lab-options: --spare-nic
# lab-variant: rxe --provider rxe
# lab-variant: siw --provider siw --env SUBSET=link.is.removed
# lab-slow-variant: debug --kernel debug --append kmemleak=on --cpus 2 --timeout 3000

# shellcheck source=selftests/lib.sh
source "$(dirname "$0")/lib.sh"
# shellcheck source=selftests/lib/load.sh
source "$SELFTESTS/lib/load.sh"
# shellcheck source=selftests/lib/trace.sh
source "$SELFTESTS/lib/trace.sh"

readonly PROVIDER_MODULE=${PROVIDER/rxe/rdma_rxe}

add_device()
{
	rdma link add rdma0 type "$PROVIDER" netdev "${1:-eth0}"
}

# device_goes COMMAND [ARGUMENT]...
device_goes()
{
	((NODE == 1)) || return 0
	"$@"
	wait_for 60 interface_has link down
	interface_has device none
	logged "eth0 is unusable: there is no RDMA device on it"
	assert_fails '"cause":"device_gone"' o2ibctl ping "$PEER" --json

	modprobe "$PROVIDER_MODULE"
	add_device
	wait_for 60 interface_has link up
}

provider_goes()
{
	[[ $KERNEL_FLAVOUR != debug ]] || skip "with lockdep, rxe's sockets pin its module"
	with_nodes timeout=3 survives device_goes rmmod "$PROVIDER_MODULE"
}

flaps()
{
	local pause

	((NODE == 1)) || return 0
	for pause in 0 0.1 0.5 0 3 0.2; do
		lab-link eth0 down
		sleep $pause
		lab-link eth0 up
		sleep 0.2
	done
	mend_rxe
}

link_is_fatal()
{
	((NODE == 1)) || return 0
	lab-link eth0 down
	defer lab-link eth0 up
	wait_for 60 interface_has link down
	logged "eth0 is unusable: the link is down"
	lab-link eth0 up
	wait_for 60 interface_has link up
	logged "eth0 is usable again"
	mend_rxe
}

starts_with_link_down()
{
	on_node 1 lab-link eth0 down
	defer lab-link eth0 up
	on_node 1 wait_for 60 grep -qx 0 /sys/class/net/eth0/carrier
	standalone_up
	on_node 1 interface_has link down
	lab-link eth0 up
	wait_for 60 interface_has link up
	recovers
}

address_goes()
{
	((NODE == 1)) || return 0
	ip address del 192.0.2.1/24 dev eth0
	wait_for 60 interface_has link down
	logged "eth0 is unusable: its address is gone"
	lab-link eth0 down
	defer lab-link eth0 up
	wait_for 60 logged "eth0 is still unusable: the link is down"
	lab-link eth0 up
	ip address add 192.0.2.1/24 dev eth0
	wait_for 60 interface_has link up
	mend_rxe
}

neighbour_changes()
{
	local round

	((NODE == 1)) || return 0
	trace cm_event
	for round in 1 2 3 4 5; do
		# This renews the connection, and either node may make the next.
		((round == 1)) || tune queue_depth $((8 + round))
		ip neigh replace "$PEER_ADDRESS" lladdr "02:00:00:00:00:0$round" dev eth0 nud reachable
		sleep "0.$((round + 3))"
		ip neigh del "$PEER_ADDRESS" dev eth0
		moves
		((round > 1)) || assert_match "$(traced cm_event)" event=Unreachable
	done
}

# The CM reports UNREACHABLE when a neighbour's link address changes, but only to the active side.
neighbour_of_the_active_side()
{
	on_node 1 o2ibctl ping "$PEER"
	barrier
	survives neighbour_changes
}

make_bond()
{
	rdma link delete rdma0
	ip -batch - <<-END
		address flush dev eth0
		link set eth0 down
		link add bond9 mtu $MTU type bond mode active-backup miimon 50
		link set eth0 master bond9
		link set spare0 master bond9
		address add 192.0.2.1/24 dev bond9
		link set bond9 up
	END
	add_device bond9
}

undo_bond()
{
	rdma link delete rdma0
	ip -batch - <<-END
		link del bond9
		link set eth0 mtu $MTU up
		address add 192.0.2.1/24 dev eth0
	END
	add_device
}

pull_active_cable()
{
	((NODE == 1)) || return 0
	grep -qx eth0 /sys/class/net/bond9/bonding/active_slave
	lab-link eth0 down
	defer lab-link eth0 up
	wait_for 60 grep -qx spare0 /sys/class/net/bond9/bonding/active_slave
	mend_rxe
}

bond()
{
	if ((NODE == 1)); then
		make_bond
		defer undo_bond
		with_nodes timeout=3 ipif_name=bond9 dev_failover=1 survives pull_active_cable
	else
		with_nodes timeout=3 survives true
	fi
}

# The node's address moves from LOWER to a VLAN on it.
make_vlan()
{
	ip -batch - <<-END
		address flush dev $1
		link add link $1 name vlan7 up type vlan id 7
		address add 192.0.2.$NODE/24 dev vlan7
	END
	defer ip address add "192.0.2.$NODE/24" dev "$1"
	defer ip link del vlan7
}

vlan_on_a_bond()
{
	if ((NODE == 1)); then
		make_bond
		defer undo_bond
		make_vlan bond9
	else
		make_vlan eth0
	fi
	with_nodes timeout=3 ipif_name=vlan7 dev_failover=1 survives pull_active_cable
}

# dev_failover=2 takes the device for a new one at every check, and a change of a link causes one.
forced_failover()
{
	((NODE == 1)) || return 0
	wait_for 60 fails_over
	logged "eth0: now on RDMA device rdma0"
}

fails_over()
{
	ip link set eth0 promisc on
	ip link set eth0 promisc off
	logged "eth0: now on RDMA device"
}

test_case "the RDMA link is removed under load" \
	with_nodes timeout=3 survives device_goes rdma link delete rdma0
test_case "the provider is removed under load" provider_goes
test_case row_01_the_link_flaps_under_load with_nodes timeout=2 survives flaps
test_case row_02_the_neighbours_address_changes with_nodes timeout=3 neighbour_of_the_active_side
test_case row_21_the_link_goes_down with_nodes timeout=3 survives link_is_fatal
test_case row_21_the_link_is_down_at_the_start starts_with_link_down
test_case row_21_the_address_goes with_nodes timeout=3 survives address_goes
test_case row_22_the_device_is_changed \
	with_nodes timeout=3 dev_failover=$((NODE == 1 ? 2 : 0)) survives forced_failover
test_case row_22_a_cable_of_a_bond_is_pulled bond
test_case "so is one of a bond under a VLAN" vlan_on_a_bond
run_cases
