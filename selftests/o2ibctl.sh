#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# o2ibctl and the standalone node, as an administrator meets them.
#
# lab-variant: rxe
# lab-slow-variant: debug --kernel debug --append kmemleak=on --timeout 3000

# shellcheck source=selftests/lib.sh
source "$(dirname "$0")/lib.sh"
# shellcheck source=selftests/lib/standalone.sh
source "$SELFTESTS/lib/standalone.sh"
# shellcheck source=selftests/lib/terminal.sh
source "$SELFTESTS/lib/terminal.sh"

readonly ABSENT=192.0.2.9@o2ib
readonly PARAMETERS=/sys/module/ko2iblnd/parameters

# exits STATUS REGEX COMMAND [ARGUMENT]...
exits()
{
	local status=0

	OUTPUT=$("${@:3}" 2>&1) || status=$?
	assert_match "$OUTPUT" "$2" "the output of '${*:3}'"
	assert_eq "$status" "$1" "the exit status of '${*:3}'"
}

not_loaded()
{
	exits 1 'not loaded' o2ibctl ping "$PEER"
	exits 1 '"ok":false.*not loaded' o2ibctl stats --json
}

pings()
{
	standalone_up net_number=3
	exits 0 "${PEER}3 answered in .*standalone node with ${PEER}3.*3 of 3 answered" \
		o2ibctl ping "${PEER}3" --count 3
	exits 0 "\"features\":6,\"pid\":12345,\"nids\":..\"nid\":\"${SELF}3\",\"up\":true" \
		o2ibctl ping "${SELF}3" --json
	exits 1 "not on this node's net" o2ibctl ping "$PEER"
	barrier
	assert_eq "$(messages pings)" 4 "pings answered"
}

names_and_ranges()
{
	standalone_up net_number=3
	((NODE == 1)) || return 0
	echo "$PEER_ADDRESS oss02" >/tmp/hosts
	mount --bind /tmp/hosts /etc/hosts
	defer umount /etc/hosts
	exits 0 "^${PEER}3 answered[^@]*@o2ib3.${SELF}3 answered[^@]*@o2ib3\$" \
		o2ibctl ping 'oss[02],192.0.2.[1-2]@o2ib3'
	exits 1 "not on this node's net.*\"ok\":true" \
		o2ibctl bench "$PEER" "$PEER_ADDRESS" --count 1 --json
	exits 0 "${PEER}3 +1 +8 " o2ibctl peers oss02
	assert_no_match "$OUTPUT" "$SELF"
	exits 0 "CREDITS.${PEER}3 [^@]*\$" o2ibctl top oss02 --interval 0.1
	exits 0 "${PEER}3 answers" o2ibctl doctor oss02
}

history()
{
	local sent

	standalone_up
	on_node 1 bench --size 64K --count 50
	sent=$(o2ibctl stats --prometheus | grep '^ko2iblnd_peer_sent_bytes_total') || true
	barrier
	if ((NODE == 2)); then
		rmmod ko2iblnd
		defer insmod "$KO" ipif_name=eth0
	fi
	barrier
	((NODE == 1)) || return 0
	wait_for 60 no_connections
	assert_match "$sent" ' 3276800$'
	assert_eq "$(o2ibctl stats --prometheus | grep '^ko2iblnd_peer_sent_bytes_total')" "$sent"
	assert_fails 'nothing listens' o2ibctl ping "$PEER"
	wait_for 60 grep -q 'established=0' "$DEBUGFS/peer_closes"
	exits 0 "$PEER +0 +0 +0 +3.1. MiB.*$(date +%Y)-[-0-9]+ [0-9:]+ .0000  a connection closed" \
		o2ibctl peers "$PEER"
	assert_match "$OUTPUT" 'closed.* peer_closed: .*to connect failed.*no_listener: .*nothing listens'
}

history_is_bounded()
{
	standalone_up max_history=3
	((NODE == 1)) || return 0
	assert_fails . o2ibctl survey '192.0.2.[10-19]'
	wait_for 60 no_connections
	assert_fails . o2ibctl ping 192.0.2.20 --timeout 60
	wait_for 60 interface_has past_peers 3
	assert_match "$(<"$DEBUGFS/peer_closes")" 'peer=192.0.2.20@o2ib .*reason=no_address'
}

report()
{
	local version

	standalone_up
	((NODE == 1)) || return 0
	version=$(modinfo -F version "$KO")
	assert_eq "$(o2ibctl --version)" "o2ibctl $version"
	exits 1 'cannot write /none/r.tar.gz' o2ibctl report --output /none/r.tar.gz
	exits 1 'no regular file' o2ibctl report --output /tmp
	exits 0 'Wrote /tmp/r.tar.gz' o2ibctl report --output /tmp/r.tar.gz "$PEER"
	assert_eq "$(stat -c %a /tmp/r.tar.gz)" 600 "the archive's mode"
	mkdir /tmp/r
	tar -xzf /tmp/r.tar.gz -C /tmp/r --strip-components=1
	assert_eq "$(</tmp/r/debugfs/version)" "$version"
	assert_eq "$(ls /tmp/r/debugfs)" "$(cd "$DEBUGFS" && printf '%s\n' * |
		grep -Evx 'selftest|fail_.*|fault_.*')"
	assert_match "$(</tmp/r/doctor)" "$PEER answers"
	assert_match "$(</tmp/r/parameters)" 'ipif_name=eth0'
	assert_match "$(</tmp/r/commands/dmesg)" ko2iblnd
	assert_match "$(<"/tmp/r/ports/$SELF")" 'sent_pkts=[0-9]'
}

# socat stands in for systemd, with the settings of the units.
for_a_group()
{
	local unit=packaging/systemd/o2ibctl socket group mode as=(setpriv --reuid=65534 --regid=65534)

	standalone_up
	((NODE == 1)) || return 0
	o2ibctl ping "$PEER"
	read -r socket group mode < <(sed -En 's/^(ListenStream|Socket(Group|Mode))=//p' $unit.socket | xargs)
	socat "UNIX-LISTEN:$socket,group=$group,mode=$mode,fork" \
		"EXEC:$(sed -n 's/^ExecStart=//p' $unit@.service),nofork" &
	defer kill $!
	wait_for 60 test -S "$socket"
	exits 1 'only root.*o2ibctl.socket' "${as[@]}" --clear-groups "$(command -v o2ibctl)" stats
	as+=("--groups=$group")
	exits 0 "$SELF on eth0" "${as[@]}" "$(command -v o2ibctl)" stats
	exits 0 "$PEER +1 +8 " "${as[@]}" "$(command -v o2ibctl)" peers "$PEER"
	exits 1 'unknown +the way to .*only root' "${as[@]}" "$(command -v o2ibctl)" doctor "$PEER"
	exits 0 "^..Err.*none of the driver's statistics" "${as[@]}" socat -t 60 - "UNIX:$socket" <<<../lnet/nis
}

root_only()
{
	local nobody=(setpriv --reuid=65534 --regid=65534 --clear-groups)

	standalone_up
	assert_eq "$(stat -c %a:%U /dev/ko2iblnd)" 600:root "the device's mode and owner"
	exits 1 'only root.*Permission denied' "${nobody[@]}" "$(command -v o2ibctl)" ping "$PEER"
	exits 1 'CAP_SYS_ADMIN.*not permitted' setpriv --bounding-set=-sys_admin o2ibctl ping "$PEER"
}

open_file_pins_module()
{
	standalone_up
	assert_fails 'in use' rmmod ko2iblnd </dev/ko2iblnd
}

absent_node()
{
	standalone_up
	exits 1 '"errno":113,"health":"network_timeout","cause":"no_address".*node absent' \
		o2ibctl ping "$ABSENT" --timeout 120 --json
	exits 1 'no connection was made in 0.2 s' o2ibctl ping 192.0.2.10@o2ib --timeout 0.2
	wait_for 60 all_finalized
}

# These fail inside the driver's send, which must not be called again from there.
immediate_failures()
{
	standalone_up
	o2ibctl ping "$PEER"
	exits 1 '"failed":5000,.*"errno":93' o2ibctl bench "$PEER" --json --bare --keep-going \
		--count 5000 --op get --size 20000 --offset 3500 --gap local --concurrency 100
	wait_for 60 all_finalized
}

bad_arguments()
{
	exits 2 'such as 192.0.2.1@o2ib' o2ibctl ping node2
	exits 2 'more than 16384 nodes' o2ibctl survey '10.*.*.*@o2ib'
	exits 2 'size is above 1 MiB' o2ibctl bench "$PEER" --size 2M
	exits 2 '"ok":false.*offset is above' o2ibctl bench "$PEER" --offset 4096 --json
}

# The module checks a plan itself, and takes one from an older or a newer tool.
abi()
{
	standalone_up
	on_node 1 python3 - <<-'END'
		import errno, fcntl, os, struct
		device = os.open("/dev/ko2iblnd", os.O_RDONLY)
		def call(number, data):
		    try:
		        fcntl.ioctl(device, 3 << 30 | len(data) << 16 | 0xB900 | number, data)
		    except OSError as error:
		        return errno.errorcode[error.errno]
		    return "ok"
		def plan(version=1, size=0):
		    return struct.pack("=IIQQQ6I8x", version, 0, 5 << 48 | 0xC0000202, 1, 0, 0, size, 0, 0, 1, 1)
		found = [call(0x43, bytes(336)), call(0x7F, b"x"), call(0x40, plan(version=2)),
		         call(0x40, plan(size=2 << 20)), call(0x40, plan() + b"\1"),
		         call(0x40, plan() + b"\0"), call(0x40, plan()[:56]), call(0x43, bytes(8))]
		assert found == "ENOENT ENOTTY EPROTO EINVAL E2BIG ok ok ok".split(), found
	END
}

is_moving()
{
	(($(messages given) > $1 + 100))
}

interrupts()
{
	local status=0 given

	standalone_up
	((NODE == 1)) || return 0
	o2ibctl bench "$PEER" --size 160 --time 3600 --json >/tmp/result &
	defer end_job $!
	wait_for 60 is_moving 0
	kill -TERM $!
	wait $! || status=$?
	assert_eq "$status" 130 "the exit status"
	RESULT=$(</tmp/result)
	assert_fields "$RESULT" interrupted=true failed=0 "completed=$(field "$RESULT" begun)"

	given=$(messages given)
	o2ibctl bench "$PEER" --size 64K --time 3600 --verify --threads 4 >/dev/null &
	wait_for 60 is_moving "$given"
	end_job $!
	wait_for 60 all_finalized
}

setting()
{
	standalone_up
	exits 0 $'^keepalive=30\nqueue_depth=16\ntimeout=20$' \
		o2ibctl set timeout=20 keepalive=30 queue-depth=16
	assert_eq "$(cat "$PARAMETERS"/{timeout,keepalive,queue_depth})" $'20\n30\n16'

	exits 2 'peer_credits is fixed at load' o2ibctl set timeout=21 peer_credits=32
	exits 0 '"keepalive":30,.*"timeout":20' o2ibctl set --json
	assert_no_match "$OUTPUT" peer_credits
}

prometheus()
{
	standalone_up
	bench --size 64K --count 10
	barrier
	((NODE == 1)) || return 0
	o2ibctl stats --prometheus --output /tmp/ko2iblnd.prom
	assert_match "$(</tmp/ko2iblnd.prom)" \
		$'\nko2iblnd_up 1\n'".*_total.ni=\"$SELF\",peer=\"$PEER\". [1-9]"
	promtool check metrics </tmp/ko2iblnd.prom
}

top_in_a_terminal()
{
	standalone_up
	((NODE == 1)) || return 0
	o2ibctl bench "$PEER" --size 64K --concurrency 1 --late 20 --time 3600 >/dev/null &
	defer end_job $!
	in_terminal 24 'o2ibctl top --interval 0.5; echo "status $?"'

	wait_for 60 shows "by load.*CREDITS.$PEER +[0-9.]+ [KM]iB +[0-9.]+ K?i?B +[1-9]"
	tmux send-keys s
	wait_for 60 shows 'by stalls'
	tmux send-keys q
	wait_for 60 shows '^status 0'
}

test_case "the module is not loaded" not_loaded
test_case "pings, on another net and to itself" pings
test_case "host names, addresses, ranges and lists" names_and_ranges
test_case "a peer's counters and closes outlive its connections" history
test_case "the history keeps to max_history" history_is_bounded
test_case "a report, and the versions" report
test_case "a group may read the statistics" for_a_group
test_case "the device is for root only" root_only
test_case "an open device pins the module" open_file_pins_module
test_case "an absent node fails, and says why" absent_node
test_case "sends that fail at once" immediate_failures
test_case "bad arguments" bad_arguments
test_case "the ioctls check sizes and versions" abi
test_case "a run can be interrupted or killed" interrupts
test_case "set writes all parameters or none" setting
test_case "promtool accepts the metrics" prometheus
test_case "top at 80 columns" top_in_a_terminal
run_cases
