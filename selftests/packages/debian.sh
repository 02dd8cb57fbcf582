# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Starts a script in a new, minimal Debian root that has the packages in /srv: installs the kernel
# and what DKMS needs. Nothing is loaded here.
set -euo pipefail

readonly KSFT_FAIL=1
export DEBIAN_FRONTEND=noninteractive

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

# configure SETTING
configure()
{
	echo "$1" >>/etc/default/ko2iblnd-dkms
	OUTPUT=$(dpkg-reconfigure ko2iblnd-dkms 2>&1) ||
		fail "$OUTPUT$(cat /var/lib/dkms/ko2iblnd/*/build/make.log)"
}

apt install ./linux-*.deb
apt satisfy "$(dpkg-deb --field ko2iblnd-dkms_*.deb Depends)"
release=$(ls /lib/modules)
# shellcheck disable=SC2034 # For the scripts that source this.
modules=/lib/modules/$release
