#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Wireshark's LNet dissector reads a capture of guest/capture.sh, and must see what we meant.
# It misreads a GET_REQ's cookie and descriptor, so those are not compared.
#
# lab-tags: host

# shellcheck source=selftests/lib.sh
source "$(dirname "$0")/lib.sh"

make_scratch

record()
{
	lab_run --shared "$SCRATCH" --capture "$SCRATCH/link.pcap" "$SELFTESTS/guest/capture.sh"
}

# decoded FILTER FIELD...
# Prints one line for each message, with the fields that it has.
decoded()
{
	local fields=("${@:2}")

	lab_exec tshark -r "$SCRATCH/link.pcap" -Y "lnet && $1" -T fields "${fields[@]/#/-e}" \
		2>/dev/null | sed -E 's/\t+/ /g; s/^ | $//g'
}

# stamp NODE
# The dissector shows the low half of a stamp as seconds since 1970.
stamp()
{
	LC_ALL=C date --utc --date "@$(($(<"$SCRATCH/stamp$1") & 0xffffffff))" '+%b %e, %Y %T'
}

handshake()
{
	local handshake='lnet.ib.type <= 0xc1' stamps

	assert_eq "$(decoded "$handshake" lnet.ib.{type,version,credits,nob} \
		lnet.nid.{addr,type,net_interface} lnet.connparam.{qdepth,max_frags,max_size})" \
		"0xc0 0x0012 0 56 192.0.2.1,192.0.2.2 5,5 3,3 16 257 4096
0xc1 0x0012 0 56 192.0.2.2,192.0.2.1 5,5 3,3 16 257 4096"

	stamps=$(decoded "$handshake" lnet.ib.{srcstamp,dststamp})
	assert_match "$stamps" "^$(stamp 1).* Jan  1, 1970 00:00:00.*$(stamp 2).*$(stamp 1)"
}

# tos, retry_count, rnr_retry_count, the privileged port and the service port.
transport()
{
	assert_eq "$(decoded 'lnet.ib.type == 0xc0' ip.dsfield \
		infiniband.cm.req.{retrcount,rnrretrcount,ip_cm.sport,serviceid.dport})" \
		"0x68 0x04 0x03 0x03ff 0x03db"
}

messages()
{
	assert_eq "$(decoded 'lnet.ib.type > 0xd0' ip.src lnet.ib.{type,nob} \
		lnet.{msg_type,payload_length,sink_length,o2ib.status})" \
		"192.0.2.1 0xd1 120 2 0 3960
192.0.2.2 0xd1 168 3 48
192.0.2.1 0xd2 128 1 5000
192.0.2.2 0xd4 84
192.0.2.1 0xd5 60 4500
192.0.2.1 0xd2 128 1 6000
192.0.2.2 0xd3 60 0
192.0.2.1 0xd6 148 2 0 7000
192.0.2.2 0xd7 60 7000"
	assert_eq "$(decoded 'lnet.ib.type == 0xd0' ip.src | sort -u | xargs)" "192.0.2.1 192.0.2.2" \
		"the senders of NOOPs"
}

cookies()
{
	local put sink declined

	{ read -r put && read -r _ sink _ && read -r _ && read -r declined; } < <(decoded \
		'lnet.ib.type >= 0xd2' lnet.o2ib.{cookie,src_cookie,dest_cookie})
	assert_eq "$(decoded 'lnet.ib.type >= 0xd3 && lnet.ib.type <= 0xd5' \
		lnet.o2ib.{cookie,src_cookie,dest_cookie} lnet.rdma.nfrags lnet.rdma_frag.size)" \
		"$put $sink 1 4500
$sink
$declined"
	assert_ne "$put" "$declined"
}

test_case "two nodes are recorded" record
test_case "the handshake is decoded" handshake
test_case "parameters reach the transport" transport
test_case "each kind of message is decoded" messages
test_case "answers carry their requests' cookies" cookies
run_cases
