#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# What make says of a kernel that cannot build the module, and what it installs and removes. The
# kernels that it refuses are mocks, and it installs below a scratch directory.
#
# lab-tags: host

# shellcheck source=selftests/lib.sh
source "$(dirname "$0")/lib.sh"

# make_kernel
# Creates $KERNEL, with those files of the lab's kernel that the check reads.
make_kernel()
{
	make_scratch
	KERNEL=$SCRATCH/kernel
	mkdir "$KERNEL"
	# shellcheck disable=SC2016 # $KDIR is set in the toolchain root.
	"$LAB" exec sh -ec 'cd "$KDIR"
		cp --parents include/config/auto.conf include/generated/utsrelease.h "$0"
		mkdir "$0/rust"
		ln -s "$KDIR"/rust/lib* "$0/rust"' "$KERNEL"
	# shellcheck disable=SC2016 # For make.
	printf 'modules:\n\t$(error compiling, with LLVM=$(LLVM))\n' >"$KERNEL/Makefile"
}

# says REGEX [MAKE ARGUMENT]...
says()
{
	assert_fails "$1" lab_exec make -C "$CHECKOUT" KDIR="$KERNEL" OUTPUT="$SCRATCH/output" "${@:2}"
}

# refused REGEX COMMAND [ARGUMENT]...
# COMMAND, run in a good tree, spoils it.
refused()
{
	make_kernel
	(cd "$KERNEL" && "${@:2}")
	says "cannot build against $KERNEL: $1"
	assert_no_match "$OUTPUT" compiling,
}

edit_config()
{
	sed -i "$1" include/config/auto.conf
}

set_release()
{
	echo "#define UTS_RELEASE \"$1\"" >include/generated/utsrelease.h
}

# chooses CRATE COMMAND [ARGUMENT]...
# COMMAND changes a tree whose own crate would do.
chooses()
{
	make_kernel
	(cd "$KERNEL" && "${@:2}")
	says "building with the $1 kernel crate.*compiling, with LLVM=\."
}

accepted()
{
	local release

	for release in 7.2.0-rc1 7.10.1+deb14-amd64 10.0.0; do
		chooses in-tree set_release "$release"
	done
	says 'building with the compat kernel crate' KERNEL_CRATE=compat
	echo CONFIG_CC_IS_CLANG=y >>"$KERNEL/include/config/auto.conf"
	says 'compiling, with LLVM=1'
}

# stands_in REGEX COMMAND [ARGUMENT]...
# The stand-in is taken. REGEX is the cause, for those who insist on the kernel's crate.
stands_in()
{
	chooses compat "${@:2}"
	says "cannot build against $KERNEL: $1" KERNEL_CRATE=in-tree
}

missing_tools()
{
	make_kernel
	says 'no-rustc does not run.*Install rustc 1.85 or later' RUSTC=no-rustc
	says 'no-bindgen does not run.*Install bindgen' BINDGEN=no-bindgen
	printf '#!/bin/sh\necho bindgen 0.60.1\n' >"$SCRATCH/bindgen"
	chmod +x "$SCRATCH/bindgen"
	says 'bindgen 0.60.1 is too old' BINDGEN="$SCRATCH/bindgen"
	says "the source of Rust's core library.*rust-src" KERNEL_CRATE=compat RUST_LIB_SRC=/nowhere
	says 'there is no KERNEL_CRATE=other' KERNEL_CRATE=other
}

objtool_is_heeded()
{
	local strict=$CHECKOUT/scripts/strict-objtool module

	"$strict" true
	assert_fails 'missing ENDBR.*not safe to load' "$strict" echo 'warning: missing ENDBR'
	assert_fails 'not safe to load' "$strict" false
	module=$("$LAB" build --only module --kernel debian-6.12)
	assert_match "$(<"${module%/*}/.ko2iblnd.o.cmd")" 'strict-objtool .*--ibt'
}

# An ordinary user cannot write there, and kbuild before Linux 6.13 runs its commands there.
headers_stay_untouched()
{
	local kdir module

	kdir=$("$LAB" exec --kernel debian-6.12 printenv KDIR)
	module=$("$LAB" build --only module --kernel debian-6.12)
	rm "${module%/*}/rust/compat/driver.o"
	make_scratch
	"$LAB" build --only module --kernel debian-6.12 >/dev/null
	assert_eq "$(find "$kdir/" -newer "$SCRATCH")" "" "what the build changed"
}

kbuild_checks_too()
{
	make_scratch
	# shellcheck disable=SC2016 # $KDIR is set in the toolchain root.
	assert_fails 'cannot build against .*: no-bindgen does not run' \
		"$LAB" exec sh -c 'exec make -j2 -C "$KDIR" "$@"' make M="$CHECKOUT" MO="$SCRATCH" \
		BINDGEN=no-bindgen modules
	assert_no_match "$OUTPUT" '(CC|RUSTC) \[M\]'
}

# Creates $STAGE, a root with the lab's kernel in $MODULES and nothing of ours.
make_stage()
{
	local built

	built=$("$LAB" build --only module)
	BUILT=${built%/*}
	make_scratch
	STAGE=$SCRATCH/root
	mkdir -p "$STAGE"/{etc/depmod.d,usr/local/{sbin,lib,share/man}}
	# shellcheck disable=SC2016 # $KDIR is set in the toolchain root.
	"$LAB" exec sh -c 'cp -r "$KDIR/installed/lib" "$0"' "$STAGE"
	MODULES=$(echo "$STAGE"/lib/modules/*)
}

stage_make()
{
	"$LAB" exec make -s -C "$CHECKOUT" DESTDIR="$STAGE" OUTPUT="$BUILT" "$@"
}

stage_contents()
{
	(cd "$STAGE" && find . -type f -exec cksum {} + -o -print | sort)
}

# Prints the file that modprobe would load, below $MODULES.
chosen()
{
	sed -n 's/\(ko2iblnd\.ko\):.*/\1/p' "$MODULES/modules.dep"
}

# add_lustre FILE
# Another module stands in for one of Lustre's.
add_lustre()
{
	install -D -m 644 "$(find "$MODULES" -name siw.ko)" "$MODULES/$1"
	lab_exec depmod --basedir "$STAGE" "${MODULES##*/}"
}

round_trip()
{
	local before

	"$LAB" build --only tools >/dev/null
	make_stage
	before=$(stage_contents)
	stage_make modules_install tools_install >/dev/null
	stage_make modules_install
	assert_eq "$(chosen)" ko2iblnd-rust/ko2iblnd.ko
	assert_eq "$(find "$STAGE/etc" -mindepth 1 -printf %P)" depmod.d "/etc after a standalone build"
	assert_match "$(lab_exec "$STAGE/usr/local/sbin/o2ibctl" --help)" doctor
	assert_match "$(<"$STAGE/usr/local/share/man/man8/o2ibctl.8")" 'O2IBCTL PING'
	test -s "$STAGE/usr/local/lib/systemd/system/o2ibctl-metrics.timer"
	test -s "$STAGE/usr/local/share/o2ibctl/alerts.yml"
	stage_make uninstall
	stage_make uninstall
	assert_eq "$(stage_contents)" "$before"
}

# never_shadows FILE
never_shadows()
{
	local before

	make_stage
	add_lustre "$1"
	before=$(stage_contents)
	assert_fails "would shadow Lustre's driver.*$MODULES/$1.*SHADOW_LUSTRE=1" \
		stage_make modules_install
	assert_eq "$(stage_contents)" "$before"
}

# takes_over [MAKE ARGUMENT]...
takes_over()
{
	local before

	add_lustre updates/ko2iblnd.ko
	before=$(stage_contents)
	stage_make modules_install "$@"
	assert_eq "$(chosen)" ko2iblnd-rust/ko2iblnd.ko
	stage_make uninstall
	assert_eq "$(chosen)" updates/ko2iblnd.ko
	assert_eq "$(stage_contents)" "$before"
}

shadows_when_asked()
{
	make_stage
	takes_over SHADOW_LUSTRE=1
}

# relabel SED
# Makes $BUILT a copy whose modinfo says something else, in as many bytes.
relabel()
{
	mkdir "$SCRATCH/built"
	cp "$BUILT/modules.order" "$SCRATCH/built"
	LC_ALL=C sed "$1" "$BUILT/ko2iblnd.ko" >"$SCRATCH/built/ko2iblnd.ko"
	BUILT=$SCRATCH/built
}

lnet_build_takes_over()
{
	make_stage
	relabel 's/host=standalone/host=lnet\x00\x00\x00\x00\x00\x00/'
	takes_over
}

wrong_build()
{
	make_stage
	relabel 's/vermagic=./vermagic=1/'
	assert_fails 'was built for Linux 1\..*Run make again' stage_make modules_install
	rm "$BUILT/ko2iblnd.ko"
	assert_fails 'is not built. Run make first' stage_make modules_install
}

test_case "usable kernels are accepted" accepted
test_case "no headers" refused "it is not a kernel's build tree.*headers package" rm -r include
test_case "another architecture" refused '.*neither x86-64 nor arm64' edit_config /_X86_64=/d
test_case "no RDMA" refused '.*without CONFIG_INFINIBAND CONFIG_INF' edit_config /INFINIBAND/d
test_case "an old kernel" stands_in 'the kernel crate of Linux 4.18.0 is too old' set_release 4.18.0
test_case "no CONFIG_RUST" stands_in '.*without CONFIG_RUST\.' edit_config /G_RUST=/d
test_case "no .rmeta files" stands_in "it lacks the kernel's compiled Rust crates" rm -r rust
test_case "another rustc" stands_in ".*another rustc.*kernel's: rustc 1.99.0.*This one: +rustc 1" \
	edit_config 's/\(RUSTC_VERSION_TEXT=\).*/\1rustc 1.99.0/'
test_case "whatever objtool says fails the build" objtool_is_heeded
test_case "the build writes nothing among the kernel's headers" headers_stay_untouched
test_case "no rustc or bindgen" missing_tools
test_case "kbuild alone checks too" kbuild_checks_too
test_case "uninstall removes all that was installed" round_trip
test_case "Lustre's driver is not shadowed" never_shadows extra/lustre/ko2iblnd.ko
test_case "nor is a standalone build put beside LNet" never_shadows updates/lnet.ko
test_case "SHADOW_LUSTRE=1 shadows it, until uninstall" shadows_when_asked
test_case "a build for LNet takes over, until uninstall" lnet_build_takes_over
test_case "a missing or stale build is not installed" wrong_build
run_cases
