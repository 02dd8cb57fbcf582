#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# What "make LUSTRE=" makes of a built tree, and of a packaged Lustre. The trees are mocks, with only
# the words that it probes for.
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
	echo '(*lnd_recv)();' >"$TYPES"
	touch "$TREE/config.h"
	# Without an external OFED, this is the kernel's source.
	echo "S[\"O2IBPATH\"]=\"$SCRATCH/linux\"" >"$TREE/config.status"
	append "$SCRATCH/linux/include/linux/sched.h" ''
	export_symbols lnet_{register_lnd,nid2cpt,nid_to_ni_addref,rdma_map_sg_attrs}
}

export_symbols()
{
	printf '0x0\t%s\tlnet\tEXPORT_SYMBOL\t\n' "$@" >>"$TREE/Module.symvers"
}

# plan_build [MAKE_VARIABLE]...
# Prints the commands that would compile the shim and the RDMA helpers.
plan_build()
{
	# shellcheck disable=SC2016 # $KDIR is set in the toolchain root.
	"$LAB" exec sh -c 'exec make -C "$KDIR" "$@"' make --dry-run M="$CHECKOUT" \
		MO="$SCRATCH/output" LUSTRE="$TREE" "$@" rust/upper/lnet/shim.o rust/bindings/helpers.o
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
	assert_no_match "$plan" 'O2IB_HAVE_(LINUX|DEFAULT|RECV|GET)'
	assert_match "$plan" 'RDMA_STACK=[^ ]*kernel'
}

probes_new_tree()
{
	make_tree
	sed -i 's/lnd_recv)(/&\nstruct iov_iter/' "$TYPES"
	echo '(*lnd_get_timeout)();' >>"$TYPES"
	export_symbols lnet_ni_set_default_cpts
	assert_match "$(plan_build)" 'HAVE_LINUX_LNET .*HAVE_DEFAULT_CPTS .*HAVE_GET_TIMEOUT .*HAVE_RECV_ITER'
}

# Creates $OFED, and a $TREE that was built for it.
make_ofed()
{
	make_tree
	OFED=$SCRATCH/ofa_kernel
	append "$OFED/include/rdma/ib_verbs.h" ''
	append "$OFED/Module.symvers" $'0x1\trdma_connect\trdma_cm\tEXPORT_SYMBOL\t'
	echo "S[\"${1:-O2IBPATH}\"]=\"$OFED\"" >>"$TREE/config.status"
}

follows_ofed()
{
	make_ofed "$1"
	assert_match "$(plan_build)" "-nostdinc -I$OFED/include .*RDMA_STACK=[^ ]*external"
	assert_no_match "$(plan_build OFED=no)" "$OFED"
}

unusable_ofed()
{
	make_ofed
	echo KVERSION=5.14.0 >"$OFED/configure.mk.kernel"
	assert_fails "OFED=$OFED was built for Linux 5.14.0 and not" plan_build OFED="$OFED"
	rm "$OFED/Module.symvers"
	assert_fails "Lustre was built for the OFED in $OFED, which is not built" plan_build
	rm -r "$OFED"
	assert_fails 'which has no RDMA headers. Install its development package' plan_build
}

# Creates $TREE, the source of Lustre 2.15.8, and its installed $MODULES. siw stands in for each
# of those, with its description made into a version.
make_package()
{
	local name

	make_tree lnet/include/lnet
	rm "$TREE"/{config.*,Module.symvers}
	echo DEFAULT_VERSION=2.15.0 >"$TREE/LUSTRE-VERSION-GEN"
	echo 'LUSTRE_VERSION = 2.15.8' >"$TREE/LUSTRE-VERSION-FILE"
	printf '#!/bin/sh\necho "$*" >config.h\n' >"$TREE/configure"
	chmod +x "$TREE/configure"
	MODULES=$SCRATCH/modules
	mkdir -p "$MODULES/extra"
	for name in libcfs lnet obdclass; do
		# shellcheck disable=SC2016 # $KDIR is set in the toolchain root.
		"$LAB" exec sh -c 'cat "$KDIR/drivers/infiniband/sw/siw/siw.ko"' |
			LC_ALL=C sed 's/description=Software/version=2.15.8\x00other/' >"$MODULES/extra/$name.ko"
	done
}

prepare()
{
	# shellcheck disable=SC2016 # $KDIR is set in the toolchain root.
	"$LAB" exec env LUSTRE_MODULES="$MODULES" sh -c 'exec "$0" "$KDIR" "$@"' \
		"$CHECKOUT/scripts/lustre-tree" "$TREE" "$SCRATCH/prepared"
}

packaged()
{
	make_package
	mkdir "$MODULES/weak-updates"
	ln -s ../extra/lnet.ko "$MODULES/weak-updates"
	assert_eq "$(prepare)" "$SCRATCH/prepared"
	assert_match "$(<"$SCRATCH/prepared/config.h")" '--with-linux-obj=/'
	[[ ! -e $TREE/config.h ]]
	assert_no_match "$(prepare 2>&1)" configuring
	echo '/* patched */' >>"$TYPES"
	assert_match "$(prepare 2>&1)" configuring
}

# mismatch REGEX COMMAND [ARGUMENT]...
# COMMAND, run beside a good source and its modules, spoils them.
mismatch()
{
	make_package
	(cd "$SCRATCH" && "${@:2}")
	assert_fails "cannot build against $TREE: $1" prepare
}

test_case "a tree laid out like 2.15" probes_old_tree
test_case "a tree laid out like master" probes_new_tree
test_case "not Lustre" refused 'is not a Lustre source tree' rm -r include
test_case "not configured" refused 'is not built: it has no config.h' rm config.h
test_case "not compiled" refused 'is not built: no Module.symvers' rm Module.symvers
test_case "too old" refused 'is unsupported: its LNet lacks lnet_nid2cpt\.' \
	sed -i /nid2cpt/d Module.symvers
test_case "another kernel" refused 'was built for Linux 6.1.0 and not for' \
	append lnet/lnet/lnet.ko 'vermagic=6.1.0 SMP'
test_case "the external OFED of 2.15 is followed" follows_ofed O2IBPATH
test_case "so is that of a later release" follows_ofed EXT_O2IBPATH
test_case "an OFED that will not do" unusable_ofed
test_case "a source package is configured once, in a copy" packaged
test_case "the source of another release" mismatch 'it is Lustre 2.16.1, and .* is Lustre 2.15.8' \
	sed -i s/2.15.8/2.16.1/ lustre/LUSTRE-VERSION-FILE
test_case "no installed modules" mismatch 'it is not built, and .* has no lnet.ko' rm -r modules
test_case "stale modules" mismatch '.* has several lnet.ko' cp modules/extra/lnet.ko modules
test_case "modules for another kernel" mismatch '.* was built for Linux 1\..* and not for' \
	env LC_ALL=C sed -i 's/vermagic=./vermagic=1/' modules/extra/lnet.ko
test_case "a configure that fails" mismatch 'its configure failed.*no flex' \
	append lustre/configure 'echo no flex; exit 1'
run_cases
