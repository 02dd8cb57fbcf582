#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Runs in a new, minimal Debian root that has the packages in /srv. Nothing is loaded here.
set -euo pipefail

readonly KSFT_FAIL=1
export DEBIAN_FRONTEND=noninteractive

cd /srv
# shellcheck source=selftests/lib/assert.sh
source assert.sh
# shellcheck source=selftests/packages/remains.sh
source remains.sh

# apt ARGUMENT...
# Leaves the output in $OUTPUT.
apt()
{
	OUTPUT=$(apt-get --yes --no-install-recommends "$@" 2>&1) || fail "apt-get $*: $OUTPUT"
}

chosen()
{
	modinfo --set-version "$release" --filename ko2iblnd
}

apt install ./linux-*.deb
apt satisfy "$(dpkg-deb --field ko2iblnd-dkms_*.deb Depends)"
release=$(ls /lib/modules)
modules=/lib/modules/$release

# Another module stands in for Lustre's, and a second kernel has headers such as Debian's.
install -D -m 644 "$(find "$modules" -name siw.ko)" "$modules/extra/ko2iblnd.ko"
depmod "$release"
mkdir -p /lib/modules/7.2.0-stock/build
cp -r "$modules"/build/include /lib/modules/7.2.0-stock/build
before=$(system_files)

apt install ./ko2iblnd-dkms_*.deb ./o2ibctl_*.deb
assert_match "$OUTPUT" "7.2.0-stock/build: it lacks the kernel's compiled Rust crates"
assert_match "$OUTPUT" "would shadow Lustre's driver"
assert_eq "$(chosen)" "$modules/extra/ko2iblnd.ko"
assert_match "$(o2ibctl --help)" doctor

echo SHADOW_LUSTRE=1 >>/etc/default/ko2iblnd-dkms
dpkg-reconfigure ko2iblnd-dkms || fail "$(cat /var/lib/dkms/ko2iblnd/*/build/make.log)"
assert_eq "$(chosen)" "$modules/updates/dkms/ko2iblnd.ko"
assert_eq "$(modinfo --field host "$(chosen)")" standalone

apt purge ko2iblnd-dkms o2ibctl
assert_eq "$(chosen)" "$modules/extra/ko2iblnd.ko"
assert_eq "$(system_files)" "$before"
