# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# shellcheck disable=SC2034 # main.sh and crowd.sh use $DEPTH.
#
# Changing from one driver to the next.

_loaded='' DRIVER=''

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
			add_routed_nets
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
