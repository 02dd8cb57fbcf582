#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Fails each allocation, mapping, post and CM call in turn, during load, connect, transfer, pool
# growth and unload. The node talks to itself, so that it plays both sides.
#
# $TURNS lists how often a site is to pass before it fails.
#
# lab-options: --nodes 1 --test-build
# lab-variant: rxe --env TURNS=0
# lab-slow-variant: later --env 'TURNS=1 2 3 20' --timeout 7200
# lab-slow-variant: siw --provider siw --env 'TURNS=0 1' --timeout 7200
# lab-slow-variant: debug --kernel debug --append kmemleak=on --env 'TURNS=0 1' --timeout 14400

# shellcheck source=selftests/lib.sh
source "$(dirname "$0")/lib.sh"
# shellcheck source=selftests/lib/load.sh
source "$SELFTESTS/lib/load.sh"

readonly OPTIONS=(ipif_name=eth0 ntx=8 fmr_pool_size=8 peer_credits=16 timeout=3 test_lose_established=1)
RESOURCES=$(rdma_resources)

# More at once than the pools hold. Transfers may fail, but none may be corrupt.
transfer()
{
	local status=0

	RESULT=$(o2ibctl bench "$SELF" --json --verify --keep-going --size 20000 --count 12 \
		--concurrency 12 --timeout 3 "$@" 2>&1) || status=$?
	assert_no_match "$RESULT" '"corrupt":[1-9]'
	return $status
}

exercise()
{
	local status=0

	transfer --op put --late 20 || status=$?
	transfer --op get || status=$?
	return $status
}

# Some sites are reached only when a connection closes while its interface stays.
renew()
{
	tune queue_depth 8
	wait_for 60 no_connections
}

# A site is named by its file and some of its line. Whether a run comes to these, or how often,
# depends on its timing.
readonly DEPEND_ON_TIMING=(
	"lnd/pool.rs try_box(waiter)"
	"cq/buffers.rs fault::check"
	"peer/mod.rs try_box(pending)"
)
# Every run comes to these once, and again if it lasts long enough.
readonly PERIODIC=(
	"lnd/cpt.rs mem::filled(list.len()"
	"lnd/cpus.rs KVVec::with_capacity(self.ids.len()"
)

# depends_on_timing SITE TURN
depends_on_timing()
{
	local name text names=("${DEPEND_ON_TIMING[@]}")

	(($2 == 0)) || names+=("${PERIODIC[@]}")
	text=$(sed -n "${1#*:}p" "$(find "$CHECKOUT/rust" -path "*/${1%:*}" -not -path '*/tools/*')")
	for name in "${names[@]}"; do
		[[ ${1%:*} != "${name%% *}" || $text != *"${name#* }"* ]] || return 0
	done
	echo "$1 was never failed:$text" >&2
	return 1
}

# Leaves each site and its hits in /tmp/sites. Up to rmmod, every run takes these same steps.
find_sites()
{
	standalone_up "${OPTIONS[@]}"
	exercise
	assert_ge "$(pool mr growths)" 1 "the growths"
	renew
	awk '{ hits[$1] += $2 } END { for (site in hits) print site, hits[site] }' \
		"$DEBUGFS/fault_hits" | sort -V >/tmp/sites
	echo "There are $(wc -l </tmp/sites) sites."
	assert_ge "$(wc -l </tmp/sites)" 60 "the sites"
}

# fail_at SITE TURN
fail_at()
{
	dmesg --clear
	if insmod "$KO" "${OPTIONS[@]}" fail_site="$1" fail_skip="$2" fail_count=1 2>/dev/null; then
		exercise || wait_for 60 exercise
		parameter_is fail_count 0 || renew
		rmmod ko2iblnd
	else
		logged "injecting a fault"
	fi
}

# Every site that the clean run passed more often than TURN must be made to fail.
sweep()
{
	local site hits injected=0 missed=0

	[[ -s /tmp/sites ]] || fail "the case that finds the sites must run first"
	defer eval '[[ ! -e /sys/module/ko2iblnd ]] || rmmod ko2iblnd'
	while read -r -u 3 site hits; do
		((hits > $1)) || continue
		# The clean run may have had a retry or a growth that this one lacks.
		for _ in 1 2 3; do
			fail_at "$site" "$1"
			! logged "injecting a fault at ${site}([^0-9]|$)" || break
		done
		if logged "injecting a fault at ${site}([^0-9]|$)"; then
			injected=$((injected + 1))
		elif ! depends_on_timing "$site" "$1"; then
			missed=$((missed + 1))
		fi
	done 3</tmp/sites
	echo "$injected sites failed."
	assert_eq $missed 0 "the sites that were missed"
	assert_ge $injected 1 "the sites that failed"
	assert_eq "$(rdma_resources)" "$RESOURCES" "the RDMA objects"
}

test_case "a clean run finds the sites" find_sites
for turn in $TURNS; do
	test_case "each site fails after $turn successes" sweep "$turn"
done
run_cases
