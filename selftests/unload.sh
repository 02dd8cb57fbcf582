#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Unloading, whatever is going on. Messages may take ten minutes here, so an rmmod that waits for
# the peer or for a deadline is seen.
#
# lab-variant: rxe --provider rxe
# lab-variant: siw --provider siw --env SUBSET=rmmod
# lab-variant: mlx5 --adapter mlx5 --dma swiotlb --env SUBSET=rmmod|row_1
# lab-variant: debug --kernel debug --append kmemleak=on --timeout 1500 --env SUBSET=row_12
# lab-slow-variant: debug-all --kernel debug --append kmemleak=on --cpus 2 --timeout 3000
# lab-slow-variant: siw-all --provider siw
# lab-slow-variant: mlx5-all --adapter mlx5 --dma swiotlb --timeout 1200
# lab-slow-variant: mlx4 --adapter mlx4 --timeout 1200
# lab-slow-variant: bnxt_re --adapter bnxt_re --timeout 1200
# lab-slow-variant: hfi1 --adapter hfi1 --timeout 1200
# lab-slow-variant: hns --adapter hns --timeout 1200
# lab-slow-variant: irdma --adapter irdma --timeout 1200
# lab-slow-variant: qedr --adapter qedr --timeout 1200
# lab-slow-variant: iommu --adapter mlx5 --dma iommu --timeout 1200

# shellcheck source=selftests/lib.sh
source "$(dirname "$0")/lib.sh"
# shellcheck source=selftests/lib/load.sh
source "$SELFTESTS/lib/load.sh"

readonly OPTIONS=(ipif_name=eth0 timeout=600 ntx=32 fmr_pool_size=32)

unload_if_loaded()
{
	[[ ! -e /sys/module/ko2iblnd ]] || rmmod ko2iblnd
}

nodes_up()
{
	allow_dropping
	RESOURCES=$(rdma_resources)
	insmod "$KO" "${OPTIONS[@]}"
	defer unload_if_loaded
	barrier
}

has_no_resources()
{
	[[ $(rdma_resources) == "$RESOURCES" ]]
}

# The module itself checks that it has finalized every message.
unloads_promptly()
{
	local start=${EPOCHREALTIME/./} millis

	rmmod ko2iblnd
	millis=$(((${EPOCHREALTIME/./} - start) / 1000))
	echo "rmmod took $millis ms"
	[[ $KERNEL_FLAVOUR != fast ]] || assert_le $millis 5000 "the milliseconds of rmmod"
	wait_for 60 has_no_resources
}

under_load()
{
	nodes_up
	mixed_load
	barrier
	if ((NODE == 1)); then
		abandon_loads
		unloads_promptly
	fi
	barrier
}

dead_peer()
{
	nodes_up
	on_node 1 mixed_load
	barrier
	on_node 2 drop_rdma
	barrier
	if ((NODE == 1)); then
		abandon_loads
		assert_fails '' all_finalized
		unloads_promptly
	fi
}

in_state()
{
	[[ $(<"$DEBUGFS/connections") == *state=$1* ]]
}

# mid_handshake NODE STATE
# NODE hears nothing, while node 1 connects. The other one unloads when it is in STATE.
mid_handshake()
{
	nodes_up
	on_node "$1" drop_rdma
	barrier
	on_node 1 load --size 8
	if ((NODE != $1)); then
		wait_for 60 in_state "$2"
		abandon_loads
		unloads_promptly
	fi
}

connect_has_a_deadline()
{
	nodes_up
	tune timeout 4
	on_node 2 drop_rdma
	barrier
	((NODE == 1)) || return 0
	bench_fails --size 8 --count 1 --bare
	assert_fields "$RESULT" errno=110 health=network_timeout cause=connect_timeout
	unloads_promptly
}

read_debugfs()
{
	local file

	until [[ -e /tmp/enough ]]; do
		for file in "$DEBUGFS"/*; do
			# In a test build, reading this one runs a test.
			[[ $file == */selftest ]] || read -r 2>/dev/null <"$file" || true
		done
	done
}

# cycles COUNT
# Node 2 comes and goes while its statistics are read. Three times in five, it awaits traffic.
cycles()
{
	local cycle open

	nodes_up
	if ((NODE == 1)); then
		tune timeout 2
		load --op put --size 20000 --concurrency 4 --late 5
	else
		rm -f /tmp/enough
		read_debugfs &
		defer touch /tmp/enough
		for ((cycle = 0; cycle < $1; cycle++)); do
			((cycle % 5 > 2)) || wait_for 120 has_received 3
			exec {open}<"$DEBUGFS/connections"
			rmmod ko2iblnd
			! read -r -u $open 2>/dev/null || fail "a file outlived the module"
			exec {open}<&-
			insmod "$KO" "${OPTIONS[@]}"
		done
		touch /tmp/enough
		wait
	fi
	barrier
	on_node 1 stop_loads
	recovers
	barrier
	unloads_promptly
}

test_case "rmmod under load" under_load
test_case "rmmod with a dead peer" dead_peer
if [[ $PROVIDER == rxe ]]; then
	test_case row_11_rmmod_while_connecting mid_handshake 2 connecting
	test_case "rmmod while accepting" mid_handshake 1 accepting
	test_case row_11_a_connect_has_a_deadline connect_has_a_deadline
fi
test_case row_12_sends_race_with_teardown cycles 3
test_case "50 cycles, with traffic and with debugfs being read" cycles 50
run_cases
