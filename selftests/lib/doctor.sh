# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Staging faults for "o2ibctl doctor", with either host.

# diagnoses LEVEL:CHECK REGEX [ARGUMENT]...
# doctor must report CHECK, in words that match REGEX, and exit as LEVEL has it.
# Its JSON is left in $FINDINGS.
diagnoses()
{
	local -A statuses=([unknown]=0 [warning]=0 [problem]=1)
	local level=${1%:*} status=0

	FINDINGS=$(o2ibctl doctor --json "${@:3}") || status=$?
	assert_match "$FINDINGS" "\"level\":\"$level\",\"check\":\"${1#*:}\".*$2"
	assert_eq "$status" "${statuses[$level]}" "the exit status for $FINDINGS"
}

# finds_only LEVEL:CHECK REGEX [ARGUMENT]...
# The same, and it must name no other fault.
finds_only()
{
	diagnoses "$@"
	assert_eq "$(alarms)" "${1#*:}" "the faults in $FINDINGS"
}

# Prints the checks in $FINDINGS that raise an alarm, but for those that tell of past closes.
alarms()
{
	jq -r '[.findings[] | select(.level == "warning" or .level == "problem") | .check]
		- ["recent_close"] | unique | join(" ")' <<<"$FINDINGS"
}

# raises_no_alarm [NID]...
# Neither doctor nor survey may find a fault. Their JSON is left in $FINDINGS and $SURVEY.
raises_no_alarm()
{
	FINDINGS=$(o2ibctl doctor --json --timeout 60 "$@") || true
	assert_match "$FINDINGS" '^\{"ok":true'
	assert_no_match "$FINDINGS" '"level":"warning"'
	SURVEY=$(o2ibctl survey --json --timeout 60 "$@") || fail "survey found a fault: $SURVEY"
}

# no_alarm_under_load NID
# In a session of lnet_selftest, which hangs if it is ended while its load runs.
no_alarm_under_load()
{
	local status=0

	lst_start -1 4 "brw write size=64K" ping
	raises_no_alarm "$1" &
	wait $! || status=$?
	lst_stop
	return $status
}

# surveyed STATE
# Prints the NIDs that have STATE in $SURVEY, in order.
surveyed()
{
	jq -r --arg state "$1" '[.peers[] | select(.state == $state) | .nid] | sort | join(" ")' \
		<<<"$SURVEY"
}

# set_sysctl NAME VALUE
# For the length of the case.
set_sysctl()
{
	defer sysctl -q "$1=$(sysctl -n "$1")"
	sysctl -q "$1=$2"
}

# configure FILE TEXT
# Writes a file of modprobe.d that lasts as long as the case.
configure()
{
	mkdir -p /etc/modprobe.d
	printf %s "$2" >"/etc/modprobe.d/$1"
	defer rm -f "/etc/modprobe.d/$1"
}

# Makes eth0 lose IP packets of 2048 bytes and more, as a switch without jumbo frames would.
drop_large_packets()
{
	local bit

	allow_dropping
	for bit in 0x0800 0x1000 0x2000; do
		drop_packets match u16 "$bit" "$bit" at 2
	done
}
