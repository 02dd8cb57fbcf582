#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The driver and other kinds of well-behaved node, which the scripted peer plays in both roles.
# The peer fails if the driver breaks a credit rule, or writes a byte in the wrong place.
#
# lab-options: --nodes 1
# lab-variant: rxe --provider rxe
# lab-variant: siw --provider siw
# lab-slow-variant: debug --kernel debug --append kmemleak=on --cpus 2 --timeout 3000

# shellcheck source=selftests/lib.sh
source "$(dirname "$0")/lib.sh"
# shellcheck source=selftests/lib/peer.sh
source "$SELFTESTS/lib/peer.sh"

readonly STEPS=(ping flood:40 {put,get}:{0,3976:1,3977:4095,1048576:1,70000:5:1234}
	put:70000:0:70000 routed-get:70000)

# both_roles TERMS [OPTION]...
# Such a node connects to the driver and then the driver to it, and data moves both ways.
both_roles()
{
	local op

	dial "${@:2}" "${STEPS[@]}"
	assert_match "$OUTPUT" "connected $1"

	listen "$HIGHER" "${@:2}" serve
	for op in put get; do
		drive "$HIGHER" --op $op --size 1000 --count 40 --concurrency 20
		drive "$HIGHER" --op $op --size 1M --offset 4095 --count 1
		drive "$HIGHER" --op $op --size 70000 --truncate 5001 --count 12 --concurrency 12
	done
	assert_match "$(peer_output "$HIGHER")" "connected $1"
	# It has asked for no extension.
	assert_fields "$(<"$DEBUGFS/interfaces")" bundled=0 remote_invalidations=0
}

kind_of_node()
{
	driver_up peer_credits=32
	both_roles "$@"
}

falls_back_to_v1()
{
	kind_of_node "version=1 depth=8 frags=256" --v1
	assert_match "$(peer_output "$HIGHER")" \
		"request version=2 depth=32 frags=257 [^ ]*.request version=1 depth=8 frags=256"
}

# negotiates OURS THEIRS FRAGS
negotiates()
{
	local terms="version=2 depth=$(($1 < $2 ? $1 : $2)) frags=$(($3 < 257 ? $3 : 257))"

	driver_up peer_credits="$1"
	dial --depth "$2" --frags "$3" put:70000 flood:$(($2 + 9))
	assert_match "$OUTPUT" "connected $terms"

	listen "$HIGHER" --depth "$2" --frags "$3" serve
	drive "$HIGHER" --size 8 --count $(($1 + 9)) --concurrency $(($1 + 9))
	assert_match "$(peer_output "$HIGHER")" "connected $terms"
}

# What a router does: the sink's fragments end at other places than the source's pages.
routed()
{
	driver_up wrq_sge="$1"
	dial --scatter 200 routed-get:600001:2048 get:1048575:4095 put:600001:1
}

# A GET_REQ has no payload, and its descriptor must be of the whole sink.
get_offers_its_sink()
{
	driver_up
	listen "$HIGHER" serve
	drive "$HIGHER" --op get --size 1M --count 1
	assert_fields "$RESULT" bytes=1048576
}

checksums()
{
	local form

	driver_up
	for form in signed unsigned; do
		dial --checksum $form put:3000 get:70000
		assert_fields "$OUTPUT" checksummed=0
	done

	tune cksum 1
	dial --big-endian ping get:3976 put:70000 get:70000
	assert_fields "$OUTPUT" "checksummed=$(field "$OUTPUT" messages)"
}

# eager_transfers [OPTION]...
eager_transfers()
{
	[[ $PROVIDER != siw ]] || skip "the scripted peer pays for no parts"
	driver_up
	dial "$@" extend eager:3977 eager:4040:1 eager:4096 eager:8008:7 eager:8009 eager:16384:4095:9
	assert_fields "$(<"$DEBUGFS/interfaces")" registrations=0
}

# bundles [OPTION]...
# The driver answers all of a bundle's PUTs at once, so its ACKs share a send too.
bundles()
{
	driver_up peer_credits=32
	dial --depth 32 "$@" extend bundle:32:8 ping bundle:2:1928 "${STEPS[@]}"
	assert_ge "$(field "$OUTPUT" bundled)" 31 "the messages that the driver bundled"
}

keepalives()
{
	driver_up keepalive=1
	dial noops:2 ping
	# In version 1 each costs a credit, which must come back.
	dial --v1 noops:2 ping

	tune keepalive 0
	dial ping serve:3
	assert_fields "$OUTPUT" noops=0 closed=false
}

withheld_credits_come_late()
{
	driver_up
	listen "$HIGHER" "$@" withhold serve:3 relent serve
	drive "$HIGHER" --size 8 --count 30 --concurrency 30 --bare
	assert_ge "$(field "$(<"$DEBUGFS/connections")" stalls)" 1 stalls
}

restart_closes_old_connections()
{
	driver_up
	peer_start "$LOWER" connected --stamp 7 connect "$DRIVER" ping stall
	wait_for 60 interface_has conns 1

	# Only the node at that address may say that it has restarted.
	assert_fails "why=fatal" o2ib-peer --addr "$HIGHER" --claim "$LOWER" connect "$DRIVER"
	interface_has conns 1

	dial ping
	assert_match "$OUTPUT" "why=conn_stale .*connected"
	peer_finish "$LOWER"
}

# Any reject tells the stamp, so it proves nothing.
joining_needs_the_address()
{
	local join=(--claim "$LOWER" --stamp 7 connect "$DRIVER")

	driver_up
	peer_start "$LOWER" connected --stamp 7 connect "$DRIVER" ping stall
	wait_for 60 interface_has conns 1
	assert_fails "why=fatal" o2ib-peer --addr "$HIGHER" "${join[@]}"
	logged "refused a connection from $HIGHER:.* a connected peer's, at another address"
	peer_stop "$LOWER"
	wait_for 60 no_connections

	# Behind address translation, all connections come from one other address.
	peer_start "$HIGHER" connected "${join[@]}" ping stall
	wait_for 60 interface_has conns 1
	o2ib-peer --addr "$HIGHER" "${join[@]}" >/dev/null
	o2ib-peer --addr "$LOWER" "${join[@]}" >/dev/null
	assert_fails "why=fatal" o2ib-peer --addr "$BYSTANDER" "${join[@]}"
}

# siw drops a reject that arrives together with the close of its socket.
lost_rejects_are_asked_for_again()
{
	driver_up
	listen "$HIGHER" --reset 3 serve
	drive "$HIGHER" --size 8 --count 1

	listen "$BYSTANDER" --reset 3 --reject fatal stall
	assert_fails "reset.*why=fatal" o2ib-peer --addr "$LOWER" connect "$BYSTANDER"
}

draining_ends()
{
	driver_up timeout=3
	dial ping drain serve:30
	assert_fields "$OUTPUT" closed=true
	wait_for 60 logged "lost a connection to $LOWER@o2ib: the peer did not finish draining it in 3 s"
}

test_case "a current node" kind_of_node "version=2 depth=8 frags=257"
test_case "a version 1 node" falls_back_to_v1
test_case "a big-endian node" kind_of_node "version=2 depth=8 frags=257" --big-endian
test_case "an old node with 256 scattered fragments" \
	kind_of_node "version=2 depth=8 frags=256" --frags 256 --scatter 256
test_case row_05_routed_with_wrq_sge_1 routed 1
test_case row_05_routed_with_wrq_sge_2 routed 2
test_case row_15_a_get_offers_its_whole_sink get_offers_its_sink
test_case row_16_depth_8_meets_255 negotiates 8 255 257
test_case row_16_depth_255_meets_8_and_256_fragments negotiates 255 8 256
test_case row_16_depth_42_meets_33_and_258_fragments negotiates 42 33 258
test_case row_16_depth_255_meets_255 negotiates 255 255 257
test_case "checksums of either form are taken, and sent on request" checksums
test_case "eager transfers are put together as the protocol says" eager_transfers
test_case "also in the other byte order, with checksums" eager_transfers --big-endian --checksum signed
test_case "bundles are taken apart, and made, as the protocol says" bundles
test_case "so they are in the other byte order, with checksums" bundles --big-endian --checksum signed
test_case "keepalives are sent unless turned off" keepalives
test_case "sends wait for withheld credits" withheld_credits_come_late
test_case "sends wait for withheld credits in version 1" withheld_credits_come_late --v1
test_case "a restart closes old connections, and an impostor's does not" restart_closes_old_connections
test_case "a connected NID is joined only from an address that it has" joining_needs_the_address
test_case "a peer that never finishes draining loses its connection" draining_ends
if [[ $PROVIDER == siw ]]; then
	test_case "a request whose reject is lost is made again" lost_rejects_are_asked_for_again
fi
run_cases
