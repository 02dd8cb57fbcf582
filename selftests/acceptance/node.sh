#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Usage: node.sh c|rust SUITE CASE...
#
# Runs cases of one of Lustre's suites on a node, for scripts/acceptance. Leaves the suite's output
# in $SHARED/suite.log, and $SHARED/ended unless it hung.
set -euo pipefail

# shellcheck source=selftests/lib/lnet.sh
source "$(dirname "$0")/../lib/lnet.sh"

readonly DRIVER=$1 SUITE=$2 LOG=$SHARED/suite.log
readonly PATIENCE=${CASE_SECONDS:-600}
shift 2

# The framework loads the driver from the tree, or with modprobe if LNETLND is not there.
choose_driver()
{
	[[ $DRIVER == rust ]] || ln -sf "$KO_C" "/usr/lib/modules/$(uname -r)/updates/ko2iblnd.ko"
	export LNETLND=installed/ko2iblnd
	modprobe ko2iblnd
	[[ $(lnet_driver) == "$DRIVER" ]]
	modprobe --remove ko2iblnd
}

prepare_node()
{
	echo "192.0.2.1 $HOSTNAME" >>/etc/hosts
	useradd --uid 500 --user-group runas 2>/dev/null
	ln -s /usr/bin/true /usr/local/bin/udevadm
	modprobe --quiet loop || echo "The cases that mount a loop device will fail."
	mkdir -p /etc/modprobe.d
	if [[ $SUITE == sanity-lnet ]]; then
		echo 'options lnet networks=o2ib(eth0,eth1)'
	else
		# Client and servers share the node, and would otherwise bypass the driver.
		echo 'options lnet networks=o2ib(eth0) local_nid_dist_zero=0'
	fi >/etc/modprobe.d/lustre.conf
}

# The MGS files 0@lo under the name of its own NID, and a client that finds it there prefers it.
mount_through_driver()
{
	local connections

	bash llmount.sh
	umount /mnt/lustre
	lctl del_uuid "$MGSNID"
	mount -t lustre -o user_xattr,flock "$MGSNID:/lustre" /mnt/lustre
	connections=$(lctl get_param -n 'mdc.*.import' 'osc.*-osc-[^M]*.import' | grep failover_nids)
	if grep -vF "$MGSNID" <<<"$connections"; then
		echo "The client would bypass the driver."
		return 1
	fi
}

run_suite()
{
	export LUSTRE=$LUSTRE/lustre NETTYPE=o2ib MGSNID=192.0.2.1@o2ib FSTYPE=wbcfs
	export ONLY=$* FAIL_ON_ERROR=false
	# The framework would take the tree's libtool scripts, which are slow.
	LCTL=$(command -v lctl) LFS=$(command -v lfs) LNETCTL=$(command -v lnetctl)
	export LCTL LFS LNETCTL PATH=$PATH:$LUSTRE/tests/.libs:$LUSTRE/tests
	cd "$LUSTRE/tests"
	if [[ $SUITE != sanity-lnet ]]; then
		# A suite lists the cases that wbcfs cannot run, but by default runs all that ONLY names.
		# It would also stop early on wbcfs, lest a case crash the node.
		export HONOR_EXCEPT=yes STOP_AT=none
		mount_through_driver
	fi
	bash "$SUITE.sh" || true
	touch "$SHARED/ended"
}

# Ends when the suite does, or when no case has begun for too long.
watch_over()
{
	local count last=-1 since

	while kill -0 "$1" 2>/dev/null; do
		sleep 5
		count=$(grep -c "^== $SUITE test " "$LOG") || true
		((count == last)) || last=$count since=$SECONDS
		((SECONDS - since < PATIENCE)) || return
	done
}

choose_driver
prepare_node
run_suite "$@" >"$LOG" 2>&1 &
watch_over $!
