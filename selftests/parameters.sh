#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The module's parameters: those of the C driver, with its defaults, modes and clamps.
#
# lab-options: --cpus 2
# lab-variant: rxe
# lab-slow-variant: debug --kernel debug --append kmemleak=on --timeout 3000

# shellcheck source=selftests/lib.sh
source "$(dirname "$0")/lib.sh"
# shellcheck source=selftests/lib/standalone.sh
source "$SELFTESTS/lib/standalone.sh"

readonly PARAMETERS=/sys/module/ko2iblnd/parameters
readonly OF_THE_C_DRIVER="concurrent_sends:0:444 conns_per_peer:1:444 cksum:0:644 credits:256:444
	dev_failover:0:444 fmr_cache:1:444 fmr_flush_trigger:384:444 fmr_pool_size:512:444 ib_mtu:0:444
	ipif_name:eth0:444 keepalive:100:644 map_on_demand:1:444 nscheds:0:444 ntx:512:444
	peer_buffer_credits:0:444 peer_credits:8:444 peer_credits_hiw:0:444 peer_timeout:180:444
	require_privileged_port:0:644 retry_count:5:644 rnr_retry_count:6:644 service:987:444
	timeout:50:644 tos:-1:444 use_fastreg_gaps:0:444 use_privileged_port:1:644 wrq_sge:2:444"

defaults_and_modes()
{
	local triple name modes count=0

	modes=$(cd $PARAMETERS && stat -c %n:%a -- *)
	for triple in $OF_THE_C_DRIVER; do
		name=${triple%%:*}
		assert_eq "$name:$(<"$PARAMETERS/$name")" "${triple%:*}"
		assert_match $'\n'"$modes" $'\n'"$name:${triple##*:}"
		count=$((count + 1))
	done
	assert_eq $count 27 "the number of parameters"
}

documented()
{
	assert_eq "$(sed -n 's/^| \x60\([a-z_]*\)\x60 |.*/\1/p' Documentation/parameters.md | sort)" \
		"$(ls $PARAMETERS)" "the parameters in the manual"
}

# load_fails REGEX PARAMETER...
load_fails()
{
	dmesg --clear
	assert_fails insmod insmod "$KO" "${@:2}"
	assert_match "$(dmesg)" "$1" "the kernel log"
}

unusable_values()
{
	((NODE == 1)) || return 0
	ip link add plain0 up type dummy
	defer ip link del plain0
	load_fails 'ipif_name=ib0: no such network interface'
	load_fails 'no such network interface, the name is too long' ipif_name=abcdefghijklmnop
	load_fails 'ipif_name=plain0: the interface has no IPv4 address' ipif_name=plain0
	ip address add 203.0.113.1/24 dev plain0
	load_fails 'plain0 .203.0.113.1.: there is no RDMA device on it' ipif_name=plain0
	load_fails 'ib_mtu=1500 is not 0, 256' ipif_name=eth0 ib_mtu=1500
	load_fails 'tos=256 is neither' ipif_name=eth0 tos=256
	load_fails 'service=65536 is not a port' ipif_name=eth0 service=65536
	load_fails 'credits=0 must be' ipif_name=eth0 credits=0
	load_fails 'net_number=65536 is not in' ipif_name=eth0 net_number=65536
	load_fails "invalid for parameter .ntx" ipif_name=eth0 ntx=many
}

# loads "PARAMETERS" DEPTH HIGH_WATER SENDS CLAMPS
# CLAMPS is how many values the log must say are out of range.
loads()
{
	# shellcheck disable=SC2086 # One word for each parameter.
	with_nodes $1 in_effect "${@:2}"
}

in_effect()
{
	assert_fields "$(<"$DEBUGFS/interfaces")" "peer_credits=$1" "peer_credits_hiw=$2" \
		"concurrent_sends=$3"
	assert_eq "$(dmesg | grep -c 'is out of range')" "$4" "the clamps in the log"
	on_node 1 intact 20 20000 --size 20000 --concurrency 20
}

extremes()
{
	local most=2147483647

	with_nodes timeout=$most keepalive=$most nscheds=$most credits=$most peer_credits=$most \
		peer_credits_hiw=-$most concurrent_sends=$most retry_count=-1 rnr_retry_count=99 \
		ntx=0 fmr_pool_size=$most max_pool_mb=1 conns_per_peer=0 wrq_sge=0 queue_depth=4294967295 \
		pool_idle=0 in_effect 255 127 510 3
}

# raised PARAMETER=VALUE LOG_REGEX [KEY=VALUE]...
raised()
{
	with_nodes "$1" is_clamped "${@:2}"
}

is_clamped()
{
	logged "$1"
	assert_fields "$(<"$DEBUGFS/interfaces")" "${@:2}"
	on_node 1 intact 4 20000 --size 20000
}

# The rest name a port, a net, an MTU or a type of service, for which no other value would do.
each_at_its_most()
{
	local name type most

	((NODE == 1)) || return 0
	while IFS=: read -r name type; do
		case $name:$type in
		service:* | net_number:* | ib_mtu:* | tos:* | *'(charp)') continue ;;
		# These have cases of their own.
		ntx:* | fmr_pool_size:*) continue ;;
		*'(uint)') most=4294967295 ;;
		*) most=2147483647 ;;
		esac
		insmod "$KO" ipif_name=eth0 ntx=8 fmr_pool_size=8 "$name=$most" || fail "$name=$most is refused"
		rmmod ko2iblnd
		echo "$name"
	done < <(modinfo -p "$KO") >/tmp/raised
	assert_ge "$(wc -l </tmp/raised)" 29 "the parameters that were tried"
}

has_connections()
{
	interface_has conns "$1"
}

shapes_connections()
{
	on_node 1 o2ibctl ping "$PEER"
	wait_for 60 has_connections 3
	assert_fields "$(<"$DEBUGFS/connections")" mtu=1024
	assert_match "$(rdma resource show cm_id)" "LISTEN.* src-addr 192.0.2.$NODE:988"
	assert_eq "$(grep -c . "$DEBUGFS/pollers")" "$1" "the pollers"
	assert_ge "$(pool tx size)" 100
	assert_le "$(pool tx size)" 110
	assert_ge "$(pool mr size)" 40
	assert_le "$(pool mr size)" 44
	on_node 1 intact 9 70000 --size 70000
	barrier
	assert_no_match "$(<"$DEBUGFS/connections")" " bytes_sent=0 bytes_received=0 " "rotation"
}

own_receive_queues()
{
	intact 40 20000 --size 20000 --concurrency 40
	assert_fields "$(<"$DEBUGFS/pollers")" srq_level=0
}

test_case "the 27 have C's defaults and modes" with_nodes defaults_and_modes
test_case "the manual lists every parameter" with_nodes documented
test_case "an unusable value fails the load, and the log says why" unusable_values
test_case "small values are clamped" loads "peer_credits=1 peer_credits_hiw=1 concurrent_sends=1" 8 4 4 3
test_case "credits cap peer_credits" loads "credits=12 peer_credits=64 peer_credits_hiw=64" 12 11 12 2
test_case "extreme values work" extremes
test_case "ntx alone raises fmr_pool_size" \
	raised ntx=4096 'fmr_pool_size=512 is out of range, using 1024' ntx=4096 fmr_pool_size=1024
test_case "ntx does not wrap" raised ntx=65536 'ntx=65536 is out of range, using 65535' ntx=65535
test_case "fmr_pool_size is held to what there is" \
	raised fmr_pool_size=2147483647 "fmr_pool_size=2147483647 is too much for .*, using [0-9]"
test_case "conns_per_peer does not wrap" with_nodes conns_per_peer=65536 max_conns_per_peer=3 \
	is_clamped 'conns_per_peer=65536 is out of range, using 65535' conns_per_peer=65535
test_case "no other parameter at its most keeps the module from loading" each_at_its_most
test_case "a site's line with map_on_demand=0" \
	loads "peer_credits=32 peer_credits_hiw=16 concurrent_sends=64 map_on_demand=0" 32 16 64 0
test_case "a site's line with FMR settings" loads "peer_credits=32 peer_credits_hiw=16 credits=1024
	concurrent_sends=64 ntx=2048 map_on_demand=256 fmr_pool_size=2048 fmr_flush_trigger=512
	fmr_cache=1 conns_per_peer=4" 32 16 64 0
test_case "a site's line with 42 credits" \
	loads "conns_per_peer=4 peer_credits=42 concurrent_sends=84 ntx=2048 credits=1024" 42 21 84 0
test_case "a site's line with tos and failover" \
	loads "timeout=10 wrq_sge=1 dev_failover=1 tos=106" 8 4 8 0
for pollers in 1 2; do
	test_case "service, conns_per_peer, ib_mtu, ntx, fmr_pool_size and nscheds=$pollers take effect" \
		with_nodes service=988 conns_per_peer=3 ib_mtu=1024 ntx=100 fmr_pool_size=40 \
		nscheds=$pollers shapes_connections $pollers
done
test_case "use_srq=0 gives connections their own receive queues" with_nodes use_srq=0 own_receive_queues
run_cases
