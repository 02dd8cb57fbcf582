#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# What "make LUSTRE=" makes of a tree. The trees are mocks, with only the words that it probes for.
#
# lab-tags: host

# shellcheck source=selftests/lib.sh
source "$(dirname "$0")/lib.sh"

# make_tree [HEADER_DIRECTORY]
# Creates $TREE, which passes every check, and its $TYPES header.
make_tree()
{
	make_scratch
	TREE=$SCRATCH/lustre
	TYPES=$TREE/${1:-include/linux/lnet}/lib-types.h
	mkdir -p "${TYPES%/*}"
	printf '(*%s)();\n' lnd_{recv,get_timeout,tun_defaults,nl_get,nl_set} >"$TYPES"
	echo '#define IN_KERNEL_HAVE_OFED_SOMETHING 1' >"$TREE/config.h"
	echo 'S["EXTERNAL_KO2IBLND_TRUE"]="#"' >"$TREE/config.status"
	export_symbols libcfs_setup lnet_{register_lnd,set_link_fatal_state,rdma_map_sg_attrs}
}

export_symbols()
{
	printf '0x0\t%s\tlnet\tEXPORT_SYMBOL\t\n' "$@" >>"$TREE/Module.symvers"
}

# Prints the commands that would compile the shim.
plan_build()
{
	# shellcheck disable=SC2016 # $KDIR is set in the toolchain root.
	"$LAB" exec sh -c 'exec make -C "$KDIR" "$@"' make --dry-run M="$CHECKOUT" \
		MO="$SCRATCH/output" LUSTRE="$TREE" rust/host/lnet/shim.o
}

# refused REGEX COMMAND [ARGUMENT]...
# COMMAND, run in a good tree, spoils it.
refused()
{
	make_tree
	(cd "$TREE" && "${@:2}")
	assert_fails "LUSTRE=$TREE $1" plan_build
}

append()
{
	mkdir -p "$(dirname "$1")"
	echo "$2" >>"$1"
}

probes_old_tree()
{
	local plan

	make_tree lnet/include/lnet
	echo '(*lnd_other)(struct iov_iter);' >>"$TYPES"
	plan=$(plan_build)
	assert_match "$plan" "-include $TREE/config.h -I$TREE/lnet/include"
	assert_no_match "$plan" O2IB_HAVE
}

probes_new_tree()
{
	local plan

	make_tree
	sed -i 's/lnd_recv)(/&\nstruct iov_iter/' "$TYPES"
	export_symbols lnet_ni_set_default_cpts
	plan=$(plan_build)
	assert_match "$plan" '-DO2IB_HAVE_LINUX_LNET -DO2IB_HAVE_DEFAULT_CPTS -DO2IB_HAVE_RECV_ITER'
}

test_case "a tree laid out like 2.17" probes_old_tree
test_case "a tree laid out like master" probes_new_tree
test_case "not Lustre" refused 'is not a Lustre source tree' rm -r include
test_case "not configured" refused 'is not built: it has no config.h' rm config.h
test_case "not compiled" refused 'is not built: no Module.symvers' rm Module.symvers
test_case "a callback is missing" refused 'is unsupported: its LNet lacks lnd_get_timeout\.' \
	sed -i /get_timeout/d include/linux/lnet/lib-types.h
test_case "a symbol is missing" refused 'is unsupported: its LNet lacks libcfs_setup\.' \
	sed -i /libcfs_setup/d Module.symvers
test_case "external OFED, by config.h" refused 'was built against an external OFED' \
	append config.h '#define HAVE_OFED_SOMETHING 1'
test_case "external OFED, by config.status" refused 'was built against an external OFED' \
	sed -i 's/#//' config.status
test_case "another kernel" refused 'was built for Linux 6.1.0 and not for' \
	append lnet/lnet/lnet.ko 'vermagic=6.1.0 SMP'
run_cases
