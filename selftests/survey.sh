#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# "o2ibctl survey" on node 1, of $FLEET scripted peers on node 2, a few of which are faulty.
#
# lab-variant: dozens --env FLEET=24
# lab-slow-variant: hundreds --env FLEET=250 --memory 2G

# shellcheck source=selftests/lib.sh
source "$(dirname "$0")/lib.sh"
# shellcheck source=selftests/lib/standalone.sh
source "$SELFTESTS/lib/standalone.sh"
# shellcheck source=selftests/lib/doctor.sh
source "$SELFTESTS/lib/doctor.sh"
# shellcheck source=selftests/lib/terminal.sh
source "$SELFTESTS/lib/terminal.sh"

readonly LAST=$((FLEET + 1))
readonly RANGE="192.0.2.[2-$LAST]@o2ib"

all_listen()
{
	(($(grep -c listening /tmp/fleet) == $1))
}

# impair BAND HOST NETEM_OPTION...
impair()
{
	tc qdisc add dev eth0 parent "1:$1" netem "${@:3}"
	tc filter add dev eth0 parent 1: protocol ip u32 match ip src "192.0.2.$2" flowid "1:$1"
}

# The hosts 10 and 11 are absent, and 12 has no driver.
fleet_up()
{
	local addresses

	mapfile -t addresses < <(seq -f 192.0.2.%g 3 9; seq -f 192.0.2.%g 13 $LAST)
	printf 'address add %s/24 dev eth0\n' 192.0.2.12 "${addresses[@]}" | ip -batch -
	tc qdisc add dev eth0 root handle 1: prio bands 6
	impair 4 15 loss 5%
	impair 5 16 loss 20%
	impair 6 17 delay 80ms
	allow_dropping
	drop_packets match ip dst 192.0.2.18 match u16 0x1000 0x1000 at 2
	o2ib-peer --addr 192.0.2.2 --timeout 3600 fleet --hung 192.0.2.13,192.0.2.14 \
		"${addresses[@]}" >/tmp/fleet &
	defer kill $!
	wait_for 120 all_listen $((FLEET - 3))
}

# names STATE HOST...
names()
{
	assert_eq "$(surveyed "$1")" "$(printf '192.0.2.%s@o2ib\n' "${@:2}" | xargs)" "those $1"
}

names_the_faulty()
{
	local status=0 TIMEFORMAT="the survey of $FLEET peers took %R s"

	time SURVEY=$(o2ibctl survey "$RANGE" --json) || status=$?
	assert_eq "$status" 1 "the exit status"
	names absent 10 11
	names failed 12
	names hung 13 14
	names lossy 15 16
	names slow 17
	names mtu 18
	assert_eq "$(jq -c '[.faulty, (.peers | length), .peers[8].state, .peers[9].state]' <<<"$SURVEY")" \
		"[9,$FLEET,\"slow\",\"ok\"]" "the counts, and the last faulty row and the next"

	assert_fails 'room for 1024 entries.*gc_thresh3' o2ibctl survey '192.0.[2-6].*'
	in_terminal 24 "o2ibctl survey '192.0.2.[9-10]'"
	wait_for 60 shows 'Probing \[.*\] +[0-9]+%'
	wait_for 60 shows '^PEER.*10@o2ib +absent +no .*9@o2ib +ok +yes +c +8 +4200 .* 0.0%.*1 of 2'
}

survey()
{
	on_node 2 fleet_up
	on_node 1 insmod "$KO" ipif_name=eth0
	on_node 1 defer rmmod ko2iblnd
	barrier
	on_node 1 names_the_faulty
	barrier
}

test_case "among $FLEET peers, exactly the faulty ones are named" survey
run_cases
