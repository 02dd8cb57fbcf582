# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Real LNet on the lab's nodes, over either driver: "rust" is ours and "c" is Lustre's.
# Only lnet_up and for_each_pairing need the test frame.

readonly LNET_DEBUGFS=/sys/kernel/debug/ko2iblnd

# nid NODE [RAIL]
# Rail 0 is the net o2ib, and rail 1 is o2ib1.
nid()
{
	if ((${2:-0})); then
		echo "198.51.100.$1@o2ib1"
	else
		echo "192.0.2.$1@o2ib"
	fi
}

# Prints the directory in sysfs of the driver that is loaded. Lustre 2.16 has another name for C.
lnet_module()
{
	compgen -G '/sys/module/*ko2iblnd'
}

# Prints the driver that is loaded, going by what only that one has.
lnet_driver()
{
	local module

	if ! module=$(lnet_module); then
		echo none
	elif [[ -e $LNET_DEBUGFS/host ]]; then
		[[ $(<"$LNET_DEBUGFS/host") == lnet ]] && echo rust || echo standalone
	elif [[ -e $module/version ]]; then
		echo c
	else
		echo unknown
	fi
}

# lnet_load DRIVER [PARAMETER]...
# Loads LNet and the driver, and adds no net.
lnet_load()
{
	local -A modules=([rust]=$KO [c]=$KO_C)

	[[ -d /sys/module/lnet ]] || modprobe lnet || return
	insmod "${modules[$1]}" "${@:2}" || return
	if [[ $(lnet_driver) != "$1" ]]; then
		echo "loaded the driver '$(lnet_driver)' instead of '$1'" >&2
		return 1
	fi
	lnetctl lnet configure
}

# lustre_is_from RELEASE
# Whether the tree is of that release or a later one.
lustre_is_from()
{
	printf '%s\n' "$1" "$(grep -oP 'LUSTRE_VERSION_STRING "\K[^"]+' "$LUSTRE/config.h")" |
		sort --version-sort --check=quiet
}

# Before 2.16, C can panic if it is still freeing a connection when its net goes (LU-14503).
disconnect_old_c()
{
	local nid tries

	[[ $(lnet_driver) == c ]] && ! lustre_is_from 2.16 || return 0
	for nid in $(lctl list_nids 2>/dev/null); do
		[[ $nid != *@o2ib* ]] || lctl --net "${nid#*@}" disconnect
	done
	for ((tries = 0; tries < 50; tries++)); do
		[[ $(rdma resource show qp type RC) ]] || break
		sleep 0.1
	done
}

# Removes every net, and the driver. LNet stays loaded.
lnet_unload()
{
	local module

	[[ ! -d /sys/module/lnet_selftest ]] || rmmod lnet_selftest || return
	disconnect_old_c
	lnetctl lnet unconfigure || return
	! module=$(lnet_module) || rmmod "${module##*/}"
}

# lnet_add NET INTERFACE [OPTION]...
lnet_add()
{
	lnetctl net add --net "$1" --if "$2" --skip-mr-route-setup "${@:3}"
}

# lnet_ping NID [SECONDS]
lnet_ping()
{
	local output nids options=(--timeout "${2:-30}")

	# The lnetctl of 2.16 takes a timeout only together with a source.
	if lustre_is_from 2.16 && ! lustre_is_from 2.17; then
		nids=$(lctl list_nids)
		options+=(--source "$(grep -m 1 "@${1#*@}\$" <<<"$nids" || head -n 1 <<<"$nids")")
	fi
	output=$(lnetctl ping "${options[@]}" "$1" 2>&1) &&
		[[ $output == *"- nid: $1"* ]] && return
	echo "$output" >&2
	return 1
}

# yaml_value KEY
# Prints the first value of KEY in lnetctl's output, and fails if there is none.
yaml_value()
{
	local text pattern="(^|[[:space:]])$1: ([^"$'\n'"]*)"

	IFS= read -rd '' text || true
	[[ $text =~ $pattern ]] && echo "${BASH_REMATCH[2]}"
}

# lnet_stat KEY
lnet_stat()
{
	lnetctl stats show | yaml_value "$1"
}

# lnet_net_value NET KEY
lnet_net_value()
{
	lnetctl net show --net "$1" -v 3 | yaml_value "$2"
}

# lnet_net_is NET KEY VALUE
lnet_net_is()
{
	[[ $(lnet_net_value "$1" "$2") == "$3" ]]
}

# lnet_has_connections COUNT [NET]
# Those that lnet_selftest has the node open to itself are left out.
lnet_has_connections()
{
	local lines

	mapfile -t lines < <(lctl --net "${2:-o2ib}" conn_list | grep @ | grep -vF ".$NODE@")
	((${#lines[@]} == $1))
}

# Whether LNet has had back every message that it handed out.
# Its count of them stays one too high for most resends, but its credits are exact.
lnet_is_idle()
{
	local stats held

	stats=$(lnetctl stats show)
	held=$(yaml_value msgs_alloc <<<"$stats") &&
		((0 <= held && held <= $(yaml_value resend_count <<<"$stats"))) &&
		awk '/@o2ib/ && $7 != $8 { exit 1 }' /sys/kernel/debug/lnet/nis
}

# lnet_up PAIRING [PARAMETER]...
# For a case: loads this node's driver of a PAIRING such as "rust c", as $DRIVER.
lnet_up()
{
	local drivers

	read -ra drivers <<<"$1"
	DRIVER=${drivers[NODE - 1]}
	defer lnet_unload
	lnet_load "$DRIVER" "${@:2}"
}

# lnet_up_on_eth0 PAIRING [PARAMETER]...
# The same, and returns once every node is on the net o2ib.
lnet_up_on_eth0()
{
	lnet_up "$@"
	lnet_add o2ib eth0
	barrier
}

# for_each_pairing NAME FUNCTION [ARGUMENT]...
# Adds a case for each pairing, which FUNCTION gets as its first argument.
# KO2IBLND_PAIRINGS=c-c shows what Lustre's driver does on its own.
for_each_pairing()
{
	local pairing

	for pairing in ${KO2IBLND_PAIRINGS:-rust-rust rust-c c-rust}; do
		test_case "$1: ${pairing/-/ to }" "$2" "${pairing/-/ }" "${@:3}"
	done
}
