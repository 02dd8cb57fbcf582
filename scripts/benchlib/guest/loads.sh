# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Steady loads through the driver.

# An RPC of lnet_selftest carries this much beside its bulk data: a request and a reply.
readonly RPC_BYTES=320

# load_put SIZE CONCURRENCY
load_put()
{
	local bench=(o2ibctl bench "$(nid 2)" --json --op put --size "$1" --concurrency "$2")
	local result

	if is_client; then
		result=$("${bench[@]}" --time 0.5) || die "$result"
	fi
	meter_prepare
	meter_start
	if is_client; then
		result=$("${bench[@]}" --time "$DURATION") || die "$result"
	fi
	barrier
	meter_stop
	meter_finish
	if is_client; then
		json_number "$result" completed
		reading "operations=$REPLY"
		json_number "$result" seconds
		reading "seconds=$REPLY"
	fi
}

# Leaves in $REPLY the payload bytes of the messages that LNet has completed or forwarded.
_lnet_bytes()
{
	local fields

	read -ra fields <<<"$(</sys/kernel/debug/lnet/stats)"
	REPLY=$((fields[7] + fields[8] + fields[9]))
}

# lnet_selftest counts no error for an RPC that times out once its batch is being stopped.
_last_timeout()
{
	dmesg | sed -n '/Client RPC expired/p' | tail -n 1
}

# load_lst ping|read|write SIZE CONCURRENCY
# The meter sees only a stretch in the middle, when nothing else runs on either node.
# It is twice as long for large transfers, of which there are few.
load_lst()
{
	local load="brw $1 size=$2" before moved start micros timeout

	[[ $1 != ping ]] || load=ping
	meter_prepare
	if is_client; then
		timeout=$(_last_timeout)
		lst_begin "$(nid 1)" "$(nid 2 $((NODES - 2)))"
		lst_start -1 "$3" "$load"
		pause 0.5
	fi
	barrier

	meter_start
	_lnet_bytes
	before=$REPLY start=${EPOCHREALTIME/./}
	! is_client || pause $(($2 >= 1048576 ? 2 * DURATION : DURATION))
	barrier
	_lnet_bytes
	micros=$((${EPOCHREALTIME/./} - start)) moved=$((REPLY - before))
	meter_stop
	reading "operations=$((moved / (RPC_BYTES + $2)))" "seconds=${micros}e-6"
	barrier

	if is_client; then
		lst_stop
		lst_check
		[[ $(_last_timeout) == "$timeout" ]] || die "an RPC was lost: $(_last_timeout)"
		lst_end
	fi
	barrier
	meter_finish
}

# load_routed ping|read|write SIZE CONCURRENCY
load_routed()
{
	! is_client || wait_for 90 lnet_ping "$(nid 2 1)"
	load_lst "$@"
}

# load_incast CLIENTS CONCURRENCY
# Each client is an interface of node 1, which the server's driver takes for a peer of its own.
load_incast()
{
	local index labels='' count

	if is_client; then
		for ((index = 1; index < $1; index++)); do
			labels+=,eth0:$index
			echo "address add 192.0.2.$((100 + index))/24 dev eth0 label eth0:$index"
		done >/run/lab/addresses
		ip -batch /run/lab/addresses
		lnet_add o2ib "${labels#,}"
		lnetctl discover --force "$(nid 2)" >/dev/null
		# Every client connects before anything is measured.
		lst_begin "$(nid 1)" "$(nid 2)"
		lst_start 2 "$2" ping
		lst_wait
		lst_end
	fi
	barrier
	if ! is_client; then
		count=$(lctl --net o2ib conn_list | grep -oP '192\.0\.2\.1\d*@' | sort -u | wc -l)
		((count == $1)) || die "$count of the $1 clients have connected"
	fi
	load_lst ping 0 "$2"
	unload_driver
	! is_client || sed 's/ add / delete /' /run/lab/addresses | ip -batch -
}
