#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The lab's own promises, on which every other suite's verdict rests.
#
# lab-tags: host
# lab-options: --no-build

# shellcheck source=selftests/lib.sh
source "$(dirname "$0")/lib.sh"

GUEST=$SELFTESTS/lab/guest.sh
WARN_DIR=$CHECKOUT/build/lab-warn

failing_node()
{
	assert_fails 'node 2: the script exited with status 3' lab_run "$GUEST" fail_on_node_2
	assert_match "$OUTPUT" '\[node 1\] barrier: node 2 has ended'
	assert_match "$OUTPUT" '\[node 2\] no newline'
}

build_warning_module()
{
	# shellcheck disable=SC2016 # $KDIR is set in the toolchain root.
	"$LAB" exec sh -c 'make -s -C "$KDIR" M="$1" MO="$2" modules' make \
		"$SELFTESTS/lab/warn" "$WARN_DIR"
}

kernel_warning()
{
	build_warning_module
	assert_fails 'node 1: the kernel reported 1 problem' \
		lab_run --nodes 1 --env WARN_DIR="$WARN_DIR" --allow-log 'by accident' "$GUEST" warn
	assert_match "$OUTPUT" '\[node 1 kernel\] WARNING: .*Call Trace'
	assert_no_match "$OUTPUT" 'exited with status'
}

# Only the link is done again, which is where kbuild would miss a stock kernel's vmlinux.
quiet_build()
{
	local module

	module=$("$LAB" build --only module --kernel debian-6.1)
	rm "$module"
	assert_eq "$("$LAB" build --only module --kernel debian-6.1 2>&1)" "$module"
}

# Puts the host's microseconds before each line.
stamp_lines()
{
	local line

	while read -r line; do
		echo "${EPOCHREALTIME/[.,]/} $line"
	done
}

# Three of the guest's seconds take six of the host's.
turns()
{
	local asleep awake

	! grep -qwE 'vmx|svm' /proc/cpuinfo || skip "only an emulated clock stands"
	OUTPUT=$(lab_run --nodes 1 --turn 1 "$GUEST" nap | stamp_lines)
	asleep=$(sed -n 's/ .*asleep$//p' <<<"$OUTPUT")
	awake=$(sed -n 's/ .*awake$//p' <<<"$OUTPUT")
	assert_match "$asleep $awake" '^[0-9]+ [0-9]+$' "the times in $OUTPUT"
	assert_ge $(((awake - asleep) / 1000)) 4000 "the host's milliseconds"
}

delayed_link()
{
	lab_run --delay 100 "$GUEST" round_trip_is_200_ms
}

impossible_imitations()
{
	assert_fails 'not with --provider siw' lab_run --adapter mlx5 --provider siw "$GUEST" idle
	assert_fails 'no meaning for hfi1' lab_run --adapter hfi1 --dma iommu "$GUEST" idle
	assert_fails 'nan is not a number of milliseconds' lab_run --delay nan "$GUEST" idle
}

expected_warning()
{
	build_warning_module
	lab_run --nodes 1 --env WARN_DIR="$WARN_DIR" --allow-log 'on purpose' "$GUEST" warn
}

kernel_panic()
{
	assert_fails 'node 1: the kernel panicked' lab_run --nodes 1 "$GUEST" panic
}

timeout_ends_run()
{
	assert_fails 'timeout of 2 s' lab_run --nodes 1 --timeout 2 "$GUEST" idle
}

# A zombie is dead; when it is reaped is up to init.
all_dead()
{
	local pid

	for pid; do
		! grep -qs '^State:\s*[^Z[:space:]]' "/proc/$pid/status" || return
	done
}

killed_by()
{
	local lab machines

	make_scratch
	"$LAB" run "${LAB_OPTIONS[@]}" --shared "$SCRATCH" "$GUEST" idle &
	lab=$!
	wait_for 300 test -e "$SCRATCH/idle"
	mapfile -t machines < <(pgrep --parent "$lab" ^qemu)
	assert_eq "${#machines[@]}" 2 "the number of machines"
	kill "-$1" "$lab"
	wait_for 10 all_dead "$lab" "${machines[@]}"
}

reset_and_link()
{
	make_scratch
	lab_run --shared "$SCRATCH" --logs "$SCRATCH/logs" "$GUEST" reset_and_link
	assert_eq "$(<"$SCRATCH/boots1") $(<"$SCRATCH/boots2")" "1 2" "the last boots"
	assert_eq "$(cd "$SCRATCH/logs" && echo *)" "node1.log node2.log" "the kernels' logs"
}

# As a kernel without 9p does. A reset must not lose the servers, and nothing may outlive the lab.
virtiofs()
{
	make_scratch
	# Debian's kernels clear new pages by default, and enterprise ones do not.
	lab_run --kernel debian-6.1 --virtiofs --append init_on_alloc=0 --shared "$SCRATCH" \
		"$GUEST" reset_over_virtiofs
	assert_eq "$(<"$SCRATCH/boots1") $(<"$SCRATCH/boots2")" "1 2" "the last boots"
	wait_for 10 no_server_of "$SCRATCH"
}

no_server_of()
{
	! pgrep --full "virtiofsd.*$1" >/dev/null
}

rdma_traffic()
{
	local provider=$1 protocol=$2

	make_scratch
	lab_run --provider "$provider" --capture "$SCRATCH/eth0.pcap" "$GUEST" rdma_ping
	assert_match "$(lab_exec tshark -r "$SCRATCH/eth0.pcap" -T fields -e frame.protocols)" "$protocol"
}

larger_machines()
{
	lab_run --nodes 3 --rails 2 --spare-nic --cpus 2 --numa 2 --memory 512M --mtu 1500 \
		"$GUEST" check_topology
}

merged_ktap()
{
	local report='^(KTAP|1\.\.|ok|not ok)'

	assert_fails "answer is '41', expected '42'" lab_run "$SELFTESTS/lab/frame.sh"
	assert_eq "$(grep -E "$report" <<<"$OUTPUT")" "$(sed -n 's/^#> //p' "$SELFTESTS/lab/frame.sh")"
	assert_no_match "$OUTPUT" 'not reached'
}

test_case "a failing node fails the run and its peers' barriers" failing_node
test_case "a kernel warning fails the run" kernel_warning
test_case "an expected warning does not" expected_warning
test_case "a build for a stock kernel prints only its path" quiet_build
test_case "a panic ends the run" kernel_panic
test_case "a timeout ends the run" timeout_ends_run
for signal in INT TERM KILL; do
	test_case "no machine is left after SIG$signal" killed_by "$signal"
done
test_case "a machine's clock stands between its turns" turns
test_case "--delay holds each direction up" delayed_link
test_case "an imitation that cannot work is refused" impossible_imitations
test_case "a node can be reset and unplugged" reset_and_link
test_case "files can be shared over virtiofs" virtiofs
test_case "RDMA over rxe is captured" rdma_traffic rxe infiniband
test_case "RDMA over siw is captured" rdma_traffic siw iwarp
test_case "three nodes with two rails, a spare interface and NUMA" larger_machines
test_case "the nodes' verdicts merge into one KTAP stream" merged_ktap
run_cases
