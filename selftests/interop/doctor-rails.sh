#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# doctor and survey with two rails, and with a router.
#
# lab-options: --nodes 3 --rails 2 --timeout 1200

# shellcheck source=selftests/interop/lib.sh
source "$(dirname "$0")/lib.sh"
# shellcheck source=selftests/lib/doctor.sh
source "$SELFTESTS/lib/doctor.sh"
# shellcheck source=selftests/lib/routed.sh
source "$SELFTESTS/lib/routed.sh"

# Node 3 only keeps step.
dead_rail()
{
	lnet_up "rust c c" timeout=5 peer_credits=32
	leave_old_c_running
	lnet_add o2ib eth0
	lnet_add o2ib1 eth1
	barrier
	if ((NODE == 1)); then
		lnetctl discover "$(nid 2)" >/dev/null
		raises_no_alarm "$(nid 2)"
		assert_match "$FINDINGS" "$(nid 2) answers in.*$(nid 2 1) answers in"
		assert_match "$(o2ibctl top --interval 0.1)" "eth1 +$(nid 1 1) +up .*$(nid 2 1) .* eth1"
	fi
	traffic no_alarm_under_load "$(nid 2)"

	# A switch loses everything, while both ends keep their link.
	if ((NODE == 2)); then
		tc qdisc change dev eth1 root handle 1: netem loss 100%
		defer shape eth1
	fi
	barrier
	((NODE == 1)) || return 0
	finds_only problem:dead_rail "from $(nid 1 1) to $(nid 2 1) is dead" "$(nid 2)" --timeout 5
	SURVEY=$(o2ibctl survey --json --timeout 5) || true
	assert_eq "$(surveyed ok)" "$(nid 2)" "the sound NIDs in $SURVEY"
	assert_match "$SURVEY" '"faulty":1,'
}

# Node 2 has two interfaces in one subnet, and the first answers ARP for both.
peers_arp()
{
	lnet_up "rust c c" timeout=5
	lnet_add o2ib eth0
	if ((NODE == 2)); then
		ip address flush dev eth1
		defer ip address replace 198.51.100.2/24 dev eth1
		defer ip address flush dev eth1
		ip address add 192.0.2.102/24 dev eth1
		lnet_add o2ib eth1
		diagnoses warning:arp_flux 'eth0 is in the same subnet as 192.0.2.102/24 on eth1'
		assert_match "$FINDINGS" 'missing_rule.*192.0.2.102/24 on eth1 leave by eth0'
	fi
	barrier
	on_node 1 diagnoses problem:arp_flux "ARP for both $(nid 2) and $(nid 102)" "$(nid 2)"
}

route_is_down()
{
	grep -q ' down ' /sys/kernel/debug/lnet/routes
}

behind_a_router()
{
	routed_up "rust c c"
	if ((NODE == 1)); then
		raises_no_alarm "$(nid 2 1)"
		assert_match "$FINDINGS" "routes are up.*$(nid 2 1) is behind $(nid 3)"
	fi
	SERVER=$(nid 2 1) traffic no_alarm_under_load "$(nid 2 1)"
	on_node 1 finds_only problem:behind_router "is behind $(nid 3).*route back" "$(nid 9 1)" \
		--timeout 5
	barrier
	on_node 3 lnetctl set routing 0
	barrier
	((NODE == 1)) || return 0
	set_parameter lnet alive_router_check_interval 1
	wait_for 120 route_is_down
	finds_only problem:route_down "route to o2ib1 through $(nid 3) is down" "$(nid 2 1)"
}

shape eth0
shape eth1
test_case "the wrong interface answers ARP" peers_arp
test_case "a NID behind a router, and a route that is down" behind_a_router
test_case "a dead rail is found, and sound ones raise no alarm" dead_rail
run_cases
