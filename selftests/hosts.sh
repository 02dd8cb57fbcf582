#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Runs on real hosts. The nodes play the hosts: ssh comes in by eth1, and what was
# eth0 is the spare interface test0. Node 1 is also the machine that drives the runs.
#
# lab-tags: slow
# lab-options: --rails 2 --timeout 1800

# shellcheck source=selftests/lib.sh
source "$(dirname "$0")/lib.sh"

readonly COPY=/root/checkout HOSTS=/root/hosts.toml

become_host()
{
	rdma link delete rdma0
	ip -batch - <<-EOF
		address flush dev eth0
		link set eth0 down
		link set eth0 name test0 mtu 1400
	EOF
	on_node 1 ssh-keygen -q -t ed25519 -N '' -f /root/key
	on_node 1 cp /root/key.pub "$SHARED"
	barrier
	ssh-keygen -q -t ed25519 -N '' -f /root/host-key
	mkdir -p /run/sshd
	/usr/sbin/sshd -f /dev/null -h /root/host-key -o "ListenAddress=198.51.100.$NODE" \
		-o "AuthorizedKeysFile=$SHARED/key.pub" -o StrictModes=no \
		-o PasswordAuthentication=no -o KexAlgorithms=curve25519-sha256
}

become_driver()
{
	mkdir "$COPY"
	cp -r scripts selftests Documentation packaging "$COPY"
	cat >"$HOSTS" <<-EOF
		ssh = ["ssh", "-F/dev/null", "-i/root/key", "-oStrictHostKeyChecking=accept-new"]
		provider = "rxe"
		module = "$KO_STANDALONE"
		${LUSTRE:+lnet_module = \"$KO\"}
		tools = "$LAB_STAGE/bin"
		host = [
			{ address = "root@198.51.100.1", interface = "test0" },
			{ address = "root@198.51.100.2", interface = "test0" },
		]
	EOF
}

host_state()
{
	ip -oneline link | cut -d' ' -f2,4-5,8-9
	ip -4 -oneline address
	rdma link show
	ls /etc/modprobe.d /usr/lib/modules/*/ 2>&1 || true
	grep -Ec '^(ko2iblnd|lnet) ' /proc/modules || true
}

is_as_before()
{
	[[ $(host_state) == "$1" ]] && flock -n /run/ko2iblnd-lab.lock true
}

# driven COMMAND [ARGUMENT]...
# Runs COMMAND on node 1. It must leave both hosts as it found them.
driven()
{
	local before

	before=$(host_state)
	barrier
	on_node 1 "$@"
	barrier
	(wait_for 120 is_as_before "$before") || assert_eq "$(host_state)" "$before" "the host"
	is_as_before "$before"
}

# run_on_hosts TEXT
run_on_hosts()
{
	echo "$1" >/root/script.sh
	"$COPY/scripts/lab" run --hosts "$HOSTS" /root/script.sh
}

suites_run()
{
	local output

	output=$("$COPY/scripts/test" --hosts "$HOSTS" doctor transfers lab \
		--case 'link is down|healthy|counters add up' 2>&1) || fail "$output"
	assert_match "$output" "this needs the lab's cable"
	assert_match "$output" "skipped: transfers:siw: on real hosts, as it is for siw"
	assert_match "$output" "skipped: lab: on real hosts, as it runs on this machine"
	assert_match "$output" $'\n2 passed, 0 failed'
}

qualifies()
{
	"$COPY/scripts/qualify" "$HOSTS" --no-bench --case 'use_srq|counters add up' \
		--output /root/report.md >/dev/null || fail "$(</root/report.md)"
	assert_match "$(</root/report.md)" 'hca_id:.*provider=rxe .*2 passed, 0 failed.*The tests: passed'
}

benchmark_runs()
{
	"$COPY/scripts/bench" --hosts "$HOSTS" --rounds 1 --seconds 1 \
		${LUSTRE:+--lustre "$LUSTRE"} --case 'put-280|ping-c32'
	jq -e 'length > 0 and all(.ours > 0 and .baseline > 0 and .mtu == 9000)' \
		"$COPY/build/bench.json"
}

failure_is_reported()
{
	# shellcheck disable=SC2016 # The hosts expand it.
	assert_fails "node 2: the script exited with status 3" run_on_hosts \
		'insmod "$KO_STANDALONE" ipif_name=eth0; barrier; exit $((NODE == 2 ? 3 : 0))'
}

# The lab around this suite reads the same kernel log.
warning_is_reported()
{
	assert_fails "node 1: the kernel reported 1 problem" run_on_hosts \
		'((NODE == 2)) || echo "WARNING: staged on a host" >/dev/kmsg'
}

lab_is_killed()
{
	local lab

	cat >/root/script.sh <<-'EOF'
		insmod "$KO_STANDALONE" ipif_name=eth0
		barrier
		echo running
		o2ibctl bench "192.0.2.$((3 - NODE))@o2ib" --op ping --time 600
	EOF
	"$COPY/scripts/lab" run --hosts "$HOSTS" /root/script.sh &>/root/output &
	lab=$!
	wait_for 300 grep -q 'node 2. running' /root/output
	kill -KILL "$lab"
}

interface_in_use()
{
	defer ip address flush dev test0
	on_node 2 ip address add 203.0.113.2/24 dev test0
	driven assert_fails "test0 has addresses or routes" run_on_hosts true
}

module_in_use()
{
	defer rmmod ko2iblnd
	insmod "$KO_STANDALONE" ipif_name=eth1
	driven assert_fails "ko2iblnd is loaded" run_on_hosts true
}

lab-allow-log "staged on a host"
become_host
on_node 1 become_driver

test_case "suites run, or skip with a reason" driven suites_run
test_case "one command qualifies the pair, and writes a report" driven qualifies
test_case "the benchmark runs" driven benchmark_runs
test_case "a script that fails is reported" driven failure_is_reported
test_case "a kernel warning is reported" driven warning_is_reported
test_case "the hosts recover when the lab is killed" driven lab_is_killed
test_case "an interface that is in use is left alone" interface_in_use
test_case "a host that runs the driver is left alone" module_in_use
run_cases
