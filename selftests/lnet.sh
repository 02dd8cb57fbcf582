#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The build for LNet, with the mock of rust/upper/lnet/mock.c in place of LNet and the shim.
#
# lab-options: --mock-lnet --test-build --cpus 2
# lab-variant: rxe --provider rxe
# lab-variant: mlx5 --adapter mlx5 --dma iommu --env SUBSET=^adapter
# lab-variant: hfi1 --adapter hfi1 --env SUBSET=^adapter
# lab-slow-variant: siw --provider siw
# lab-slow-variant: debug --kernel debug --append kmemleak=on --timeout 1800

# shellcheck source=selftests/lib.sh
source "$(dirname "$0")/lib.sh"
# shellcheck source=selftests/lib/standalone.sh
source "$SELFTESTS/lib/standalone.sh"
# shellcheck source=selftests/lib/adapter.sh
source "$SELFTESTS/lib/adapter.sh"
# shellcheck source=selftests/lib/trace.sh
source "$SELFTESTS/lib/trace.sh"

# The numbers of shim.h.
readonly HIW=1 CONCURRENT_SENDS=2 NTX=7 CONNS_PER_PEER=8 TOS=10
readonly GET_PEER=0 GET_CONN=1 DISCONNECT=2 DEL_PEER=3
# Those of mock.c.
readonly GPU_DRIVER_FAILS=0 GPU_DRIVER_IS_ABSENT=1 GPU_DRIVER_MAPS=2

mock()
{
	echo "$*" >"$DEBUGFS-mock"
}

called()
{
	grep -qE "^(ko2iblnd|mock): $1" < <(dmesg --notime)
}

# expect NODE REGEX
# Waits until that node has logged the line.
expect()
{
	((NODE == $1)) || return 0
	(wait_for 60 called "$2") || fail "$(dmesg --notime)"
}

# Lets all nodes finish, and forgets what they have logged.
next_step()
{
	barrier
	dmesg --clear
	barrier
}

load_module()
{
	insmod "$KO" "$@"
	defer rmmod ko2iblnd
	dmesg --clear
}

start()
{
	mock start "${1:-eth0}" "${2:-0}" "${3:-0}"
	defer mock stop
	barrier
}

both_up()
{
	load_module "$@"
	start
}

interface_has()
{
	[[ $(field "$(<"$DEBUGFS/interfaces")" "$1") == "$2" ]]
}

# moved OPERATION LENGTH RDMA
moved()
{
	local whole="status=0 health=0 len=$2"

	on_node 1 mock "$1" 2 "$2"
	expect 1 "$1 $whole"
	if [[ $1 == put ]]; then
		expect 2 "parse type=1 host=1 rdma=$3"
		expect 2 "received $whole intact=$2$"
	else
		expect 2 "parse type=2 host=1 rdma=$3"
		expect 2 "served $whole"
		expect 1 "$( (($3)) && echo reply || echo received) $whole intact=$2$"
	fi
	next_step
}

transfers()
{
	local offset

	both_up
	for offset in 0 4000; do
		mock policy offset $offset
		barrier
		moved "$1" 0 0
		moved "$1" 3976 0
		# These are eager. The mock's PUTs ask for an ACK, so they may yet turn into RDMA.
		moved "$1" 3977 "$2"
		moved "$1" 16384 "$2"
		moved "$1" 16385 1
		moved "$1" 1048576 1
	done
}

adjacent_pages()
{
	both_up
	mock policy adjacent 1
	barrier
	moved put 1048576 1
	# Sixteen runs of 64 KiB, of which even siw gathers six in a write.
	on_node 1 assert_le "$(field "$(<"$DEBUGFS/interfaces")" rdma_writes)" 3 "the writes"
}

routed_get()
{
	both_up
	mock policy routed 1
	barrier
	moved get 70000 0
}

truncated()
{
	both_up
	on_node 2 mock policy cut 1000
	barrier
	on_node 1 mock put 2 70000
	on_node 1 mock get 2 70000
	expect 1 'put status=0 '
	expect 2 'received status=0 health=0 len=69000 intact=69000$'
	expect 1 'reply status=0 health=0 len=69000 intact=69000$'
}

no_match()
{
	both_up
	on_node 2 mock policy no_match 1
	barrier
	on_node 1 mock put 2 70000
	on_node 1 mock get 2 70000
	expect 1 'put status=0 health=0 '
	expect 1 'get status=-61 '
	expect 1 'reply status=-61 health=0 len=0 '
}

late()
{
	both_up
	on_node 2 mock policy late 1
	barrier
	on_node 1 mock put 2 70000
	expect 2 parse
	barrier
	assert_no_match "$(dmesg)" 'status='
	barrier
	on_node 2 mock receive
	expect 2 'received status=0 health=0 len=70000 intact=70000$'
	expect 1 'put status=0 '
}

refused_header()
{
	both_up
	on_node 2 mock policy refuse 1
	barrier
	on_node 1 mock put 2 70000
	expect 2 'closing the connection to 192.0.2.1@o2ib'
	expect 1 'put status=-[0-9]+ health=[1-9]'
	expect 2 'peer_down host=1 was_alive=1'
}

# unsent POLICY OPERATION STATUS
# LNet is to blame nobody for these, and no connection is opened.
unsent()
{
	both_up
	mock policy "$1" 1
	mock "$2" $((3 - NODE)) 70000
	called "$2 status=$3 health=0 "
	interface_has peers 0
}

gpu_memory()
{
	both_up
	on_node 1 mock policy gpu 1
	on_node 1 mock put 2 100
	expect 1 'put status=-[0-9]+ health=[1-9]'
	barrier
	assert_no_match "$(dmesg)" 'parse'
	mock priority
	called 'priority 4294967295'
}

gpu_sink_of_an_immediate()
{
	both_up
	on_node 2 mock policy gpu 1
	barrier
	on_node 1 mock put 2 100
	expect 2 'received status=-71 '
	expect 2 '192.0.2.1@o2ib sent data for GPU memory without RDMA'
}

# kernel_takes POLICY
kernel_takes()
{
	[[ $1 != p2p ]] || grep -qw pci_alloc_p2pmem /proc/kallsyms ||
		skip "the kernel lacks CONFIG_PCI_P2PDMA"
}

# device_memory_moves POLICY
# Only the stand-in for the GPU's driver knows where a GPU buffer's bytes are.
device_memory_moves()
{
	kernel_takes "$1"
	both_up
	mock policy gpu_driver $GPU_DRIVER_MAPS
	mock policy "$1" 1
	mock policy offset 100
	barrier
	moved put 70000 1
	moved get 70000 1
}

# Node 1 has no such memory, and so would go without RDMA.
eager_meets_gpu()
{
	both_up
	mock policy gpu_driver $GPU_DRIVER_MAPS
	moved put 0 0
	on_node 2 mock policy gpu 1
	barrier
	moved put 8192 1
	on_node 1 assert_fields "$(<"$DEBUGFS/interfaces")" eager=1 rdma_writes=1
	moved get 8192 0
	on_node 2 assert_fields "$(<"$DEBUGFS/interfaces")" eager=0 rdma_writes=1
}

# device_memory_fails POLICY GPU_DRIVER STATUS CAUSE
# Node 1 has such memory, as the source and then as the sink of transfers that either node starts.
device_memory_fails()
{
	local op

	kernel_takes "$1"
	both_up
	mock policy gpu_driver "$2"
	on_node 1 mock policy "$1" 1
	for op in put get; do
		next_step
		on_node 1 mock $op 2 70000
		expect 1 "$op status=$3 "
		on_node 2 mock $op 1 70000
		expect 2 "$op status=$3 "
		expect 1 "cannot map .* memory for rdma0: $4"
		assert_no_match "$(dmesg)" 'status=0 '
	done
}

# queue_fails EVENT
# Health 5 is a local error. The peer is not to be taken for down.
queue_fails()
{
	both_up
	on_node 2 mock policy late 1
	barrier
	on_node 1 mock put 2 70000
	expect 2 parse
	barrier
	on_node 1 raise "$1"
	expect 1 'put status=-[0-9]+ health=[25] '
	if [[ $1 == device_fatal ]]; then
		expect 1 'announce fatal=1'
		on_node 1 raise port_active
		expect 1 'announce fatal=0'
	fi
	on_node 1 assert_no_match "$(dmesg)" peer_down
	barrier
	mock policy late 0
	mock receive
	wait_for 60 no_connections
	next_step
	moved put 70000 1
}

unlisted()
{
	both_up
	on_node 2 mock unlist
	barrier
	on_node 1 mock put 2 0
	expect 1 'put status=-[0-9]+ health=[1-9]'
	expect 1 'peer_down host=2 was_alive=0'
	barrier
	on_node 2 mock list
	next_step
	moved put 0 0
}

stopped_under_way()
{
	load_module
	mock start eth0 0 0
	on_node 2 defer mock stop
	on_node 2 mock policy late 1
	barrier
	on_node 1 mock get 2 70000
	expect 2 parse
	barrier
	# The mock fails this unless every message has been finalized.
	on_node 1 mock stop
	on_node 1 called 'reply status=-[0-9]+ health=0 '
}

addresses()
{
	local alias=$((NODE + 10))

	ip address add "192.0.2.$alias/24" dev eth0 label eth0:a
	defer ip address delete "192.0.2.$alias/24" dev eth0
	load_module ipif_name=eth0:a
	for given in "- 0 0" "eth0:a 0 0" "- 0 $alias" "eth0:a 0 $alias"; do
		dmesg --clear
		mock start "$given"
		interface_has ni "192.0.2.$alias@o2ib" || fail "$(mock stop) wrong NID for $given"
		mock stop
		called "bind eth0:a 192.0.2.$alias"
	done
	start eth0 5
	interface_has ni "192.0.2.$NODE@o2ib5"
}

# not_started CAUSE NAME HOST
not_started()
{
	dmesg --clear
	assert_fails 'Network is down' mock start "$2" 0 "$3"
	called "$1"
}

bad_starts()
{
	load_module
	not_started 'ib0 is absent, down or without an IPv4 address' - 0
	not_started 'eth0 is absent, down or without 192.0.2.99' eth0 99
	not_started 'no interface that is up has the address 192.0.2.99' - 99
	mock set $TOS 256
	not_started 'tos=256 is neither' eth0 0
	mock set $TOS 0
	# This one fails after LNet's interface has been handed to the driver.
	mock credits 0 8
	not_started 'credits=0 must be at least 1' eth0 0
	mock policy large_nid 1
	not_started 'the o2ib protocol has no form for an IPv6 NID' eth0 0
}

default_tunables()
{
	both_up peer_credits=32 timeout=0 ntx=100000
	mock show
	called 'tunables 1=16 2=32 3=1 4=16383 5=384 6=1 7=65535 8=1 9=7 10=-1 net=180,32,0,256 timeout=7$'
	mock backup
	called 'tunables .* 8=1 10=-1 '
}

given_tunables()
{
	load_module
	mock set $HIW 1000
	mock set $CONCURRENT_SENDS 20
	mock set $NTX 64
	mock set $TOS 4294967295
	assert_fails 'out of range' mock set $CONNS_PER_PEER 128
	assert_fails 'Invalid argument' mock set 11 1
	mock credits 100 16
	start
	mock show
	called 'tunables 1=15 2=20 3=1 4=512 5=384 6=1 7=64 8=1 9=50 10=-1 net=180,16,0,100 '
	assert_fields "$(<"$DEBUGFS/interfaces")" depth=16 peer_credits_hiw=15 ntx=64 credits=100
}

# lnetctl changes it in LNet's own structure, and tells no driver.
conns_per_peer()
{
	both_up
	on_node 1 mock set $CONNS_PER_PEER 3
	moved put 0 0
	wait_for 60 interface_has conns 3
}

partitions()
{
	local cpu=$(((3 - NODE) % 2)) spinner

	both_up
	moved put 0 0
	# The peer's partition has the number of its parity, and so has its CPU.
	assert_fields "$(<"$DEBUGFS/pollers")" "cpu=$cpu" "partition=$((NODE % 2))"

	# With that CPU busy, the scheduler moves whatever it may to the other.
	timeout 60 taskset -c $cpu bash -c 'while :; do :; done' &
	spinner=$!
	trace receive
	for _ in {1..5}; do
		moved get 0 0
	done
	kill $spinner
	assert_eq "$(traced_cpus receive)" $cpu "the CPUs that handled messages"
}

commands()
{
	local peer=$((3 - NODE))

	both_up
	assert_fails 'No such file' mock ctl $GET_PEER 0 0
	assert_fails 'No such file' mock ctl $DISCONNECT $peer 0
	mock ctl $DISCONNECT 0 0
	assert_fails 'Invalid argument' mock ctl 4 0 0
	barrier
	moved put 0 0
	mock ctl $GET_PEER $peer 0
	called "ctl status=0 host=$peer count=2 "
	called "peer=$PEER id=[0-9]+ state=established "
	mock ctl $GET_CONN 0 0
	called "ctl status=0 host=$peer count=0 mtu=[0-9]+$"
	assert_fails 'No such file' mock ctl $GET_CONN 0 1
	for command in $DISCONNECT $DEL_PEER; do
		next_step
		on_node 1 mock ctl "$command" 2 0
		wait_for 60 interface_has conns 0
		next_step
		moved put 0 0
	done
}

link_state()
{
	both_up
	defer on_node 1 lab-link eth0 up
	on_node 1 lab-link eth0 down
	expect 1 'announce fatal=1'
	on_node 1 lab-link eth0 up
	expect 1 'announce fatal=0'
}

test_case "PUTs go by SEND or by RDMA, at any offset" transfers put 1
test_case "so do GETs, and LNet gets their replies" transfers get 0
test_case "adjacent pages share a gather entry" adjacent_pages
test_case "a routed GET is answered by a message of its own" routed_get
test_case "a truncated PUT and a short reply" truncated
test_case "a PUT and a GET that match nothing" no_match
test_case "a late receive" late
test_case "a header that LNet refuses closes the connection" refused_header
test_case "a message for an IPv6 NID comes back" unsent large_nid put -113
test_case "a GET whose sink is withdrawn comes back" unsent no_reply get -5
test_case "a payload that its pages cannot hold comes back" unsent short_pages put -5
test_case "a GPU's memory is never copied by the CPU" gpu_memory
test_case "nor is an IMMEDIATE copied to it" gpu_sink_of_an_immediate
test_case "an interface takes no connection until LNet lists it" unlisted
test_case "stopping finalizes a GET and then its reply" stopped_under_way
test_case "the address is chosen by label, by NID or by ipif_name" addresses
test_case "a start that fails names its cause" bad_starts
test_case "the parameters give the tunables, clamped" default_tunables
test_case "lnetctl's tunables override them" given_tunables
test_case "a change of conns_per_peer is followed" conns_per_peer
test_case "a connection is polled in LNet's partition for its peer" partitions
test_case "lctl lists and closes peers and connections" commands
test_case "LNet hears of the link" link_state
if [[ ${ADAPTER-} == hfi1 ]]; then
	test_case "adapter: without DMA, GPU memory fails" \
		device_memory_fails gpu $GPU_DRIVER_MAPS -19 "it does no DMA"
	test_case "adapter: so does peer-to-peer memory" \
		device_memory_fails p2p 0 -121 "it has no PCI path"
elif [[ ${ADAPTER-} ]]; then
	test_case "adapter: GPU memory is mapped by its hook" device_memory_moves gpu
	test_case "adapter: an eager transfer turns into RDMA for it" eager_meets_gpu
	test_case "adapter: it fails if the hook maps nothing" \
		device_memory_fails gpu $GPU_DRIVER_IS_ABSENT -19 "the GPU's driver is absent"
	test_case "adapter: or if the hook fails" \
		device_memory_fails gpu $GPU_DRIVER_FAILS -5 "the GPU's driver reported an error"
	test_case "adapter: peer-to-peer memory is mapped by the kernel" device_memory_moves p2p
	for event in cq_error srq_error device_fatal; do
		test_case "adapter: LNet's health hears of $event" queue_fails $event
	done
fi
run_cases
