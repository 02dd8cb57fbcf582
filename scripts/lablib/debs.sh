#!/bin/sh
# SPDX-License-Identifier: GPL-2.0
#
# Usage: debs.sh DIRECTORY FLAVOUR MAKE...
#
# Run in a kernel's build tree, creates DIRECTORY with linux-image and linux-headers packages. The
# kernel's own bindeb-pkg would link the kernel anew, and leave out the Rust crates.
set -eu

directory=$1 flavour=$2
shift 2
release=$(cat include/config/kernel.release)
work=$directory.partial
image=$work/image headers=$work/headers
tree=/usr/src/linux-headers-$release

# hook PACKAGE SCRIPT ACTION DIRECTORY [COMMAND]
# A maintainer script that tells DKMS, the boot loader and their like of the kernel.
hook()
{
	cat >"$1/DEBIAN/$2" <<-EOF
		#!/bin/sh
		set -e
		[ "\$1" = $3 ] || exit 0
		${5:-}
		[ -d /etc/kernel/$4 ] || exit 0
		DEB_MAINT_PARAMS="\$*" run-parts --exit-on-error --arg=$release \\
		  --arg=/boot/vmlinuz-$release /etc/kernel/$4
	EOF
	chmod 755 "$1/DEBIAN/$2"
}

# pack PACKAGE DEPENDS DESCRIPTION
pack()
{
	cat >"$1/DEBIAN/control" <<-EOF
		Package: linux-${1##*/}-$release
		Version: $release-$flavour
		Architecture: amd64
		Section: kernel
		Priority: optional
		Maintainer: ko2iblnd developers <ko2iblnd@example.org>
		Depends: $2
		Description: $3
	EOF
	dpkg-deb --root-owner-group -Zzstd -z3 --build "$1" "$work"
	rm -r "$1"
}

umask 022
rm -rf "$work"
mkdir -p "$image/DEBIAN" "$image/boot" "$image/usr" "$headers/DEBIAN"

"$@" bzImage
cp arch/x86/boot/bzImage "$image/boot/vmlinuz-$release"
cp .config "$image/boot/config-$release"
cp System.map "$image/boot/System.map-$release"
cp -r installed/lib "$image/usr"
rm "$image/usr/lib/modules/$release/build"
hook "$image" postinst configure postinst.d "depmod $release"
hook "$image" prerm remove prerm.d
hook "$image" postrm remove postrm.d
pack "$image" kmod "the ko2iblnd lab's $flavour kernel, for QEMU guests"

"$@" run-command KBUILD_RUN_COMMAND="\$(srctree)/scripts/package/install-extmod-build $headers$tree"
mkdir -p "$headers/usr/lib/modules/$release"
cp .config "$headers$tree"
cp --parents rust/*.rmeta rust/*.so rust/kernel/*.rs "$headers$tree"
ln -s "$tree" "$headers/usr/lib/modules/$release/build"
hook "$headers" postinst configure header_postinst.d
grep -q ^CONFIG_CC_IS_CLANG=y .config && compiler="clang, lld, llvm" || compiler=gcc
pack "$headers" "$compiler, libc6-dev, libelf1t64, make" \
	"headers and Rust crates of the ko2iblnd lab's $flavour kernel"

mv "$work" "$directory"
