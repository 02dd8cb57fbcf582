# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# shellcheck disable=SC2034 # main.sh and crowd.sh use $DEPTH.
#
# Changing from one driver to the next.

_loaded='' DRIVER=''

# The default buffers of a router take more than a gigabyte.
((NODES == 2)) || echo 'options lnet large_router_buffers=256 small_router_buffers=4096' \
	>/etc/modprobe.d/lnet.conf

# A mounted file system keeps LNet up, and is only without a net for a moment.
_unload_lnet_driver()
{
	local module

	if [[ -d /sys/module/lustre ]]; then
		module=$(lnet_module)
		lnetctl net del --net o2ib
		rmmod "${module##*/}"
	else
		lnet_unload
	fi
}

# The router has both nets, and the other nodes one each.
_add_routed_nets()
{
	local parameters=/sys/module/lnet/parameters

	if ((NODE == 3)); then
		lnet_add o2ib eth0
		lnet_add o2ib1 eth1
		# LNet starts to forward only after the sum of these two.
		echo 1 | tee $parameters/{alive_router_check_interval,router_ping_timeout} >/dev/null
		lnetctl set routing 1
		pause 4
		echo 300 >$parameters/router_ping_timeout
	fi
	barrier
	if is_client; then
		lnet_add o2ib eth0
		lnetctl route add --net o2ib1 --gateway "$(nid 3)"
	elif ((NODE == 2)); then
		lnet_add o2ib1 eth1
		lnetctl route add --net o2ib --gateway "$(nid 3 1)"
	fi
}

unload_driver()
{
	barrier
	case $DRIVER in
	standalone) rmmod ko2iblnd ;;
	rust | c) _unload_lnet_driver ;;
	esac
	_loaded='' DRIVER=''
	barrier
}

# use_driver DRIVER PARAMETERS
# Sets $DRIVER to this node's, and $DEPTH to the queue depth that has taken effect.
use_driver()
{
	local drivers given=() parameter parameters=()

	[[ $_loaded != "$*" ]] || return 0
	unload_driver
	IFS=- read -ra drivers <<<"$1"
	DRIVER=${drivers[NODE - 1]:-$1}
	[[ $2 == - ]] || IFS=, read -ra given <<<"$2"
	for parameter in "${given[@]}"; do
		[[ $DRIVER == c && $parameter == +* ]] || parameters+=("${parameter#+}")
	done

	case $DRIVER in
	standalone)
		insmod "$KO_STANDALONE" ipif_name=eth0 "${parameters[@]}"
		[[ $(<"$LNET_DEBUGFS/interfaces") =~ \ depth=([0-9]+) ]]
		DEPTH=${BASH_REMATCH[1]}
		;;
	rust | c)
		lnet_load "$DRIVER" "${parameters[@]}"
		if ((NODES == 2)); then
			lnet_add o2ib eth0
		else
			_add_routed_nets
		fi
		lst_load
		DEPTH=$(lnetctl net show -v 3 | sed -n '/@o2ib/,$p' | yaml_value peer_credits)
		;;
	perftest)
		# The driver's default, unless it is given.
		DEPTH=8
		[[ ! $2 =~ peer_credits=([0-9]+) ]] || DEPTH=${BASH_REMATCH[1]}
		;;
	esac
	_loaded=$*
	barrier
}
