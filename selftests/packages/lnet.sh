#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The build for LNet, with a built Lustre tree in /mnt.

# shellcheck source=selftests/packages/debian.sh
source debian.sh

lustre=$modules/updates/kernel/net/lustre
mkdir -p "$lustre"
find /mnt -name '*.ko' ! -name conftest.ko -exec cp -t "$lustre" {} +
depmod "$release"
theirs=$(cksum "$lustre/ko2iblnd.ko")
ln -s /mnt "/usr/src/lustre-$release"
before=$(system_files)

apt install ./ko2iblnd-dkms_*.deb
assert_match "$OUTPUT" "would shadow Lustre's driver"
assert_eq "$(chosen)" "$lustre/ko2iblnd.ko"

# shellcheck disable=SC2016 # For DKMS.
configure 'LUSTRE=/usr/src/lustre-$kernelver'
assert_match "$(chosen)" '/ko2iblnd-dkms/ko2iblnd\.ko'
assert_eq "$(cksum "$lustre/ko2iblnd.ko")" "$theirs"
assert_eq "$(modinfo --field host "$(chosen)")" lnet
assert_match "$(modprobe --set-version "$release" --show-depends ko2iblnd)" "$lustre/lnet.ko"
# The System.map of Debian's own kernels is only a placeholder.
assert_eq "$(depmod --errsyms --symvers "$modules/build/Module.symvers" "$release" 2>&1)" "" \
	"what depmod says of unknown symbols"

# A kernel installs though Lustre is not yet built for it.
mkdir /lib/modules/7.2.0-next
ln -s "$modules/build" /lib/modules/7.2.0-next
OUTPUT=$(/etc/kernel/postinst.d/dkms 7.2.0-next 2>&1) || fail "$OUTPUT"
assert_match "$OUTPUT" 'LUSTRE=/usr/src/lustre-7.2.0-next is not a Lustre .*dkms autoinstall'
rm -r /lib/modules/7.2.0-next

apt purge ko2iblnd-dkms
assert_eq "$(cksum "$(chosen)")" "$theirs"
assert_eq "$(system_files)" "$before"
