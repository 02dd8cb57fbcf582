# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Staging faults for "o2ibctl doctor", with either host.

# diagnoses LEVEL:CHECK REGEX [ARGUMENT]...
# doctor must report CHECK, in words that match REGEX, and exit as LEVEL has it.
# Its JSON is left in $FINDINGS.
diagnoses()
{
	local -A statuses=([warning]=0 [problem]=1)
	local level=${1%:*} status=0

	FINDINGS=$(o2ibctl doctor --json "${@:3}") || status=$?
	assert_match "$FINDINGS" "\"level\":\"$level\",\"check\":\"${1#*:}\".*$2"
	assert_eq "$status" "${statuses[$level]}" "the exit status for $FINDINGS"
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
