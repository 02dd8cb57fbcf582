#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Node 1 installs the packages, and node 2 runs "make install" in a clone. Both have booted the
# exported kernel. Each case builds on the one before.

# shellcheck source=selftests/lib.sh
source "$(dirname "$0")/../lib.sh"
# shellcheck source=selftests/packages/remains.sh
source "$SELFTESTS/packages/remains.sh"

readonly CACHE=${KDIR%/linux/*} CLONE=/root/ko2iblnd

# as_admin COMMAND [ARGUMENT]...
# Runs COMMAND where neither the checkout nor the lab's kernels exist. With no network, the crates
# come from the lab's cache.
as_admin()
{
	# shellcheck disable=SC2016 # For the inner shell.
	env -i --chdir=/root HOME=/root PATH=/usr/local/sbin:/usr/sbin:/usr/bin \
		CARGO_HOME="$CACHE/cargo" CARGO_NET_OFFLINE=true DEBIAN_FRONTEND=noninteractive \
		unshare --mount sh -ec 'mount -t tmpfs none "$1"; mount -t tmpfs none "$2"; shift 2
			exec "$@"' as_admin "$CHECKOUT" "$CACHE/linux" "$@"
}

install_kernel()
{
	rm "/lib/modules/$(uname -r)"
	# Indexing man pages is slow under emulation.
	rm -f /var/lib/man-db/auto-update
	cp -r "$SHARED"/{*.deb,ko2iblnd.git} /srv
	as_admin dpkg --install /srv/linux-*.deb
	# Other headers packages have the crates, but not the generated sources beside them.
	on_node 2 rm -r "/lib/modules/$(uname -r)/build/rust/kernel"
	assert_fails 'not found' as_admin modinfo ko2iblnd
	assert_fails 'not found' as_admin sh -c o2ibctl
	system_files >/root/before
}

install_packages()
{
	as_admin dpkg --install /srv/{ko2iblnd-dkms,o2ibctl}_*.deb ||
		fail "$(cat /var/lib/dkms/ko2iblnd/*/build/make.log)"
	assert_match "$(as_admin dkms status ko2iblnd)" "$(uname -r), x86_64: installed"
}

install_clone()
{
	as_admin git clone --quiet file:///srv/ko2iblnd.git "$CLONE"

	# Under emulation o2ibctl's dependencies would take an hour, so they come compiled.
	mkdir -p "$CLONE/build/cargo/release" /root/.cargo
	tar -c --format=posix -C "$CHECKOUT/build/cargo/release" --exclude='*o2ib*' \
		.fingerprint build deps | tar -x -C "$CLONE/build/cargo/release"
	printf '[profile.release.package.%s]\nopt-level = 0\n' o2ibctl o2ib-proto \
		>/root/.cargo/config.toml

	as_admin make -C "$CLONE" install
	rm -r "$CLONE/build"
}

install_driver()
{
	on_node 1 install_packages
	on_node 2 install_clone
}

move_data()
{
	local peer=192.0.2.$((3 - NODE))@o2ib3 op

	mkdir -p /etc/modprobe.d
	echo 'options ko2iblnd ipif_name=eth0 net_number=3 peer_credits=16' >/etc/modprobe.d/site.conf
	defer rm /etc/modprobe.d/site.conf
	as_admin modprobe ko2iblnd
	defer as_admin modprobe --remove ko2iblnd
	assert_eq "$(</sys/module/ko2iblnd/parameters/peer_credits)" 16
	echo 1 >/sys/kernel/tracing/events/ko2iblnd/o2ib_conn_state/enable
	barrier
	for op in put get; do
		as_admin o2ibctl bench "$peer" --op "$op" --size 1M --concurrency 4 --count 16 --verify
	done
	assert_match "$(</sys/kernel/tracing/trace)" o2ib_conn_state
}

uninstall()
{
	on_node 1 as_admin dpkg --purge ko2iblnd-dkms o2ibctl
	on_node 2 as_admin make -C "$CLONE" uninstall
	assert_fails 'not found' as_admin modprobe ko2iblnd
	assert_eq "$(system_files)" "$(</root/before)"
}

test_case "the kernel's packages install" install_kernel
test_case "the driver installs, from packages and from a clone" install_driver
test_case "modprobe.d applies, and verified data moves" move_data
test_case "removal leaves nothing" uninstall
run_cases
