#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Stages each fault that "o2ibctl doctor" knows, and has node 1 name it.
#
# lab-variant: rxe
# lab-slow-variant: debug --kernel debug --append kmemleak=on --timeout 3000

# shellcheck source=selftests/lib.sh
source "$(dirname "$0")/lib.sh"
# shellcheck source=selftests/lib/standalone.sh
source "$SELFTESTS/lib/standalone.sh"
# shellcheck source=selftests/lib/doctor.sh
source "$SELFTESTS/lib/doctor.sh"

# up_with PARAMETERS_OF_NODE_1 PARAMETERS_OF_NODE_2
up_with()
{
	local parameters

	read -ra parameters <<<"${!NODE}"
	standalone_up "${parameters[@]}"
}

healthy()
{
	standalone_up
	FINDINGS=$(o2ibctl doctor "$PEER") || fail "doctor found a fault: $FINDINGS"
	# The debug kernel is slow enough to draw the warning about a slow path.
	[[ $KERNEL_FLAVOUR != debug ]] || FINDINGS=$(grep -v 'warning .* far slower' <<<"$FINDINGS")
	assert_no_match "$FINDINGS" 'PROBLEM|warning|unknown'
	assert_match "$FINDINGS" "RDMA device rdma0.*$PEER answers.*bulk data passes"
}

not_loaded()
{
	diagnoses problem:not_loaded 'not loaded.*modprobe ko2iblnd' --interface eth0
	assert_no_match "$FINDINGS" 'no_interface|no_rdma_device|link_down'
}

no_rdma_device()
{
	ip link add plain0 up type dummy
	defer ip link del plain0
	ip address add 203.0.113.1/24 dev plain0
	configure a.conf 'options ko2iblnd ipif_name=plain0'
	assert_fails . insmod "$KO" ipif_name=plain0
	diagnoses problem:no_rdma_device 'plain0 has no RDMA device.*rdma link add'
	diagnoses problem:no_interface 'no network interface eth9' --interface eth9
}

link_down()
{
	standalone_up
	((NODE == 1)) || return 0
	defer wait_for 60 grep -qx 1 /sys/class/net/eth0/carrier
	defer lab-link eth0 up
	lab-link eth0 down
	wait_for 60 grep -qx 0 /sys/class/net/eth0/carrier
	diagnoses problem:link_down 'eth0 is down: it has no carrier.*cable' "$PEER"
}

no_listener()
{
	if ((NODE == 1)); then
		standalone_up
		diagnoses problem:no_listener 'nothing listens.*load ko2iblnd there' "$PEER"
	else
		barrier
	fi
}

another_service()
{
	up_with service=988 ''
	on_node 1 diagnoses problem:no_listener 'port 988.*same service parameter' "$PEER"
}

absent_node()
{
	standalone_up
	on_node 1 diagnoses problem:unreachable 'does not answer.*is up' 192.0.2.9@o2ib
}

wrong_net()
{
	up_with '' net_number=1
	on_node 1 diagnoses problem:wrong_net 'net number is not 0.*same o2ib net' "$PEER"
	on_node 1 diagnoses problem:wrong_net 'on net number 1, and no interface' "${PEER}1"
	barrier
	on_node 2 diagnoses warning:recent_close "refused $PEER.*not a NID of this interface"
}

privileged_port()
{
	up_with use_privileged_port=0 require_privileged_port=1
	((NODE == 1)) || return 0
	diagnoses problem:privileged_port 'unprivileged port.*use_privileged_port=1' "$PEER"
	o2ibctl set use_privileged_port=1
	wait_for 60 o2ibctl ping "$PEER"
}

mtu_mismatch()
{
	on_node 2 drop_large_packets
	standalone_up timeout=3
	on_node 1 diagnoses problem:mtu_mismatch \
		'pings to .* pass and bulk data does not.*MTU of 9000.*2044 bytes pass' "$PEER"
}

depth_lowered()
{
	up_with peer_credits=32 peer_credits=8
	on_node 1 diagnoses warning:depth_lowered 'depth of 8.*offers 32.*peer_credits' "$PEER"
}

credit_starvation()
{
	standalone_up
	((NODE == 1)) || return 0
	o2ibctl bench "$PEER" --size 100 --concurrency 32 --late 60000 >/dev/null &
	defer end_job $!
	wait_for 60 grep -Eq ' queued=[1-9]' "$DEBUGFS/connections"
	diagnoses problem:credit_starvation "$PEER.*returned no credit"
}

bad_options()
{
	configure a.conf $'# Tuned\r\noptions\tko2iblnd peer-credits="4"\r\n'
	configure b.conf $'options ko2iblnd ipif_name=eth0 \\\n\tconcurent_sends=16\n'
	configure c.conf.old 'options ko2iblnd ntx=bad'
	standalone_up peer_credits=4
	diagnoses warning:option_clamped 'a.conf:2: peer_credits=4 is clamped to 8'
	diagnoses warning:option_unknown 'b.conf:1: .concurent_sends=16.*write concurrent_sends'
	assert_no_match "$FINDINGS" ntx

	configure d.conf 'options ko2iblnd keepalive=7 tos=300'
	diagnoses problem:option_invalid 'd.conf:1: tos=300 is not in -1..255'
	assert_match "$FINDINGS" 'keepalive=7, but the loaded module has 100'
}

# misread TEXT MODPROBES_VIEW CAUSE
# modprobe must really read TEXT as doctor says that it does.
misread()
{
	local view

	configure a.conf "$1"
	view=$(modprobe --showconfig 2>/dev/null | sed -n 's/^options ko2iblnd //p')
	assert_eq "$view" "$2" "what modprobe reads"
	diagnoses problem:not_loaded "option_syntax.*$3" --interface eth0
}

modprobes_traps()
{
	((NODE == 1)) || return 0
	misread $'options ko2iblnd ntx=600 \\\r\n tos=1\r\n' $'ntx=600 \r' 'follows a backslash'
	misread $'# old \\\noptions ko2iblnd ntx=600\n' '' 'comment above'
	misread $'options ko2iblnd ntx=600 # ntx=9\n' 'ntx=600 # ntx=9' 'knows no comments'
	misread $'\xef\xbb\xbfoptions ko2iblnd ntx=600\n' '' 'byte order mark'
}

next_load()
{
	standalone_up
	((NODE == 1)) || return 0
	configure a.conf 'options ko2iblnd ipif_name=eth9'
	diagnoses problem:next_load 'a.conf:1: the next load will fail on eth9.*no such network'
	configure a.conf 'install ko2iblnd /usr/sbin/ko2iblnd-probe'
	finds_only problem:next_load 'runs /usr/sbin/ko2iblnd-probe.*not there'
}

# overridden TEXT
overridden()
{
	printf %s "$1" >/tmp/lnet.conf
	finds_only warning:option_overridden \
		'a.conf:1: peer_credits=32 is overridden at /tmp/lnet.conf:[0-9]+, which gives o2ib 16' \
		--lnet-conf /tmp/lnet.conf
}

lnet_conf()
{
	local text

	standalone_up peer_credits=32
	((NODE == 1)) || return 0
	printf -v text '%s\n' 'net:' '  - net type: o2ib' '    local NI(s):' '      - interfaces:' \
		'          0: eth0' '        tunables:' '          peer_credits: 16'
	configure a.conf 'options ko2iblnd peer_credits=32'
	overridden "${text/eth0/eth0[0]}"
	overridden "${text//$'\n'/$'\t# why\r\n'}"
	echo "${text/eth0/ib7}" >/tmp/lnet.conf
	diagnoses problem:next_load 'lnet.conf:5: .*fail on ib7' --lnet-conf /tmp/lnet.conf
	echo 'net: [' >/tmp/lnet.conf
	finds_only problem:lnet_conf 'not YAML' --lnet-conf /tmp/lnet.conf
	diagnoses unknown:lnet_conf 'Is a directory' --lnet-conf /tmp
	assert_no_match "$FINDINGS" '"complete":true|"check":"options"'
}

test_case "healthy nodes have no findings" healthy
test_case "the module is not loaded" not_loaded
test_case "the interface has no RDMA device" no_rdma_device
test_case "the peer has no listener" no_listener
test_case "the peer has another service port" another_service
test_case "the peer is absent" absent_node
test_case "the net number is wrong" wrong_net
test_case "an unprivileged port is refused" privileged_port
test_case "the path has a smaller MTU" mtu_mismatch
test_case "the depth is negotiated down" depth_lowered
test_case "credits run out" credit_starvation
test_case "modprobe.d has clamped, unknown and invalid options" bad_options
test_case "modprobe misreads a file" modprobes_traps
test_case "the next load would fail" next_load
test_case "lnet.conf overrides modprobe.d" lnet_conf
test_case "the link is down" link_down
run_cases
