#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Bad input from the scripted peer.
#
# lab-options: --nodes 1
# lab-variant: rxe --provider rxe
# lab-slow-variant: siw --provider siw
# lab-slow-variant: debug --kernel debug --append kmemleak=on --cpus 2 --timeout 3000

# shellcheck source=selftests/lib.sh
source "$(dirname "$0")/lib.sh"
# shellcheck source=selftests/lib/peer.sh
source "$SELFTESTS/lib/peer.sh"

keep_driving()
{
	until [[ -e /tmp/enough ]]; do
		drive "$BYSTANDER" --op put --size 20000 --count 20 --concurrency 2
		drive "$BYSTANDER" --op get --size 20000 --count 20 --concurrency 2
	done
}

# beside_traffic COMMAND [ARGUMENT]...
# Verified traffic to another peer goes on meanwhile. That peer accepts only one connection.
beside_traffic()
{
	local traffic

	driver_up
	listen "$BYSTANDER" serve
	rm -f /tmp/enough
	keep_driving &
	traffic=$!
	defer end_job $traffic
	wait_for 60 peer_says "$BYSTANDER" connected

	"$@"
	touch /tmp/enough
	wait $traffic
	drive "$BYSTANDER" --size 20000 --count 1
}

# closes KIND=WORDS...
# No more at a time than the log's rate limit lets through.
closes()
{
	local pair

	for pair; do
		dmesg --clear
		dial "${FIRST:-ping}" "bad:${pair%%=*}"
		wait_for 60 logged "connection to $LOWER@o2ib: .*${pair#*=}"
	done
}

# closes_bundles KIND=WORDS...
closes_bundles()
{
	FIRST=extend closes "$@"
}

long_get_done()
{
	driver_up
	listen "$HIGHER" bad:long-get-done
	drive_fails "$HIGHER" 103 remote_error --op get --size 8192
	wait_for 60 logged "status 8193 of a GET_DONE"
	peer_finish "$HIGHER"
}

# The size is one that could go eagerly, but does not to this peer.
declined_put()
{
	driver_up
	listen "$HIGHER" decline serve
	assert_fails "0 bytes moved instead of 8192" \
		o2ibctl bench "$HIGHER@o2ib" --op put --size 8192 --count 1 --concurrency 1 --bare
}

log_is_rate_limited()
{
	local start=$SECONDS lines

	driver_up require_privileged_port=1
	# siw has no room for the CQs of all at once.
	for _ in 1 2; do
		o2ib-peer --addr "$LOWER" crowd "$DRIVER" --connections 30 --concurrency 8 >/dev/null
	done
	wait_for 60 counter_is reject_sent fatal 60
	# Ten lines are let through in each five seconds of the clock.
	lines=$(dmesg | grep -c "refused a connection")
	assert_le "$lines" $(((SECONDS - start + 10) * 2)) "the lines"
	assert_ge "$lines" 10 "the lines"
}

# refuses FIELD:WHY:WORDS...
refuses()
{
	local triple spoilt why words

	for triple; do
		IFS=: read -r spoilt why words <<<"$triple"
		assert_fails "why=$why" try_dial --spoil "$spoilt"
		assert_match "$(<"$DEBUGFS/closes")" "reason=$why detail=\"[^\"]*$words"
	done
	dial ping
}

bad_connack()
{
	local pair

	driver_up
	for pair in magic=magic version=version type=NOOP cksum=cksum dstnid=dstnid \
		dststamp=dststamp zero-depth="queue_depth 0" huge-depth="queue_depth 65535" \
		huge-frags=max_frags message-size=max_msg_size; do
		listen "$HIGHER" --spoil "${pair%%=*}" stall
		drive_fails "$HIGHER" 103 local_error --size 8
		assert_match "$OUTPUT" "CONNACK is bad: .*${pair#*=}"
		peer_finish "$HIGHER"
	done
}

privileged_port()
{
	driver_up require_privileged_port=1
	assert_fails "why=fatal" try_dial --source-port 1024
	logged require_privileged_port
	dial --source-port 1023 ping
}

late_write()
{
	driver_up
	o2ib-peer --addr "$LOWER" late-write "$DRIVER" "$1"
	assert_eq "$(messages corrupt)" 0 "corrupt PUTs"
}

# siw reports that the queue pair is broken before it completes the receive that was too small.
declare -rA OVERSIZE=([siw]="its queue pair broke")

test_case row_03_bad_sizes beside_traffic closes runt="only 47 bytes" \
	oversize="${OVERSIZE[$PROVIDER]:-max_msg_size}" \
	small-nob="nob 47" large-nob="nob 49" short-body="nob 48 is too small" \
	payload-length=payload_length short-put-done="status 8191" long-put-done="status 8193"
test_case row_03_bad_types_and_credits beside_traffic closes magic=magic version=version \
	type="type 0x90" connreq=CONNREQ connack=CONNACK cksum=cksum credits="credits 255" \
	overdraft="more requests than its credits" lnet-type="LNet header"
test_case row_03_bad_addresses beside_traffic closes any-srcnid=srcnid srcnid=srcnid \
	dstnid=dstnid srcstamp=srcstamp dststamp=dststamp lnet-dest="LNet header"
test_case row_03_bad_descriptors beside_traffic closes no-frags="nfrags 0" \
	many-frags="nfrags 258" missing-frags="too small for its GET_REQ" \
	empty-frag="fragment 0" wrapping-frag="fragment 0"
test_case row_03_bad_cookies beside_traffic closes put-ack-cookie="cookie of a PUT_ACK" \
	put-nak-cookie="cookie of a PUT_NAK" put-done-cookie="cookie of a PUT_DONE" \
	get-done-cookie="cookie of a GET_DONE" answer-type="cookie of a GET_DONE"
test_case row_03_bad_directions beside_traffic closes \
	put-req-with-get="PUT_REQ can't carry LNet's type 2" \
	get-req-with-put="GET_REQ can't carry LNet's type 1"
test_case row_03_bad_bundles beside_traffic closes_bundles runt-rider="only 47 bytes" \
	large-rider="nob 49" stray-rider=srcstamp bundled-overdraft="more requests than its credits"
test_case row_03_bad_eager_transfers beside_traffic closes_bundles short-part="too small for its PART" \
	many-parts="more requests than its credits" no-parts="EAGER is of no whole" \
	large-eager="EAGER is of no whole" eager-get="EAGER can't carry LNet's type 2"
test_case row_03_a_part_that_was_not_agreed beside_traffic closes part="PART is of no whole"
test_case row_03_bad_key beside_traffic dial bad:key
test_case row_03_get_done_above_the_sink long_get_done
test_case "a PUT that the peer declines does not count as moved" declined_put
test_case row_03_bad_requests beside_traffic refuses magic:fatal:magic version:fatal:version \
	type:fatal:NOOP nob:fatal:nob cksum:fatal:cksum srcnid:fatal:srcnid dstnid:fatal:dstnid \
	dststamp:conn_stale:dststamp zero-depth:fatal:queue_depth zero-frags:fatal:max_frags \
	huge-depth:msg_queue_size:queue_depth huge-frags:rdma_frags:max_frags \
	message-size:fatal:max_msg_size
test_case row_03_bad_connacks bad_connack
test_case "the log of bad input is rate-limited" log_is_rate_limited
test_case "an unprivileged port is refused on request" privileged_port
test_case "a key is dead once its transfer has succeeded" late_write "done"
test_case "a key is dead once its transfer has failed" late_write failed
test_case "a key is dead once its connection has closed" late_write closed
run_cases
