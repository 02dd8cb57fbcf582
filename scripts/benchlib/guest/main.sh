#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Usage: main.sh SECONDS STEP...
#
# The nodes' part of scripts/bench and scripts/lab profile. Node 1 is the client, node 2 the server
# and node 3, if there is one, a router between them.
# A STEP is "METER DRIVER PARAMETERS LOAD [ARGUMENT]...", where
#   METER       is one of meters.sh,
#   DRIVER      is standalone, rust, c or perftest, or each node's as in rust-c,
#   PARAMETERS  are the module's, with commas between them, or "-"; a "+" marks those that
#               the C driver is not to get,
#   LOAD        is a load_* function, which lasts about SECONDS.
set -eEuo pipefail
shopt -s inherit_errexit
trap 'echo "${BASH_SOURCE[0]##*/}:$LINENO: failed: $BASH_COMMAND" >&2' ERR

here=${BASH_SOURCE[0]%/*}
# shellcheck source=scripts/guest/control.sh
source "$here/../../guest/control.sh"
readonly KSFT_FAIL=1
# shellcheck source=selftests/lib/assert.sh
source "$here/../../../selftests/lib/assert.sh"
# shellcheck source=selftests/lib/lnet.sh
source "$here/../../../selftests/lib/lnet.sh"
# shellcheck source=selftests/lib/lst.sh
source "$here/../../../selftests/lib/lst.sh"
# shellcheck source=selftests/lib/routed.sh
((NODES == 2)) || source "$here/../../../selftests/lib/routed.sh"
# shellcheck source=selftests/lib/wbcfs.sh
source "$here/../../../selftests/lib/wbcfs.sh"
# shellcheck source=scripts/benchlib/guest/common.sh
source "$here/common.sh"
# shellcheck source=scripts/benchlib/guest/drivers.sh
source "$here/drivers.sh"
# shellcheck source=scripts/benchlib/guest/meters.sh
source "$here/meters.sh"
# shellcheck source=scripts/benchlib/guest/loads.sh
source "$here/loads.sh"
# shellcheck source=scripts/benchlib/guest/perftest.sh
source "$here/perftest.sh"
# shellcheck source=scripts/benchlib/guest/crowd.sh
source "$here/crowd.sh"
# shellcheck source=scripts/benchlib/guest/files.sh
source "$here/files.sh"

((NODES == 2 || NODES == 3)) || die "the benchmark needs two nodes, or three with a router"
STEP=0
vcpus=$(nproc)

for step in "${@:2}"; do
	read -ra words <<<"$step"
	METER=${words[0]}
	# A guest second of counted instructions takes several real ones.
	[[ $METER == instructions ]] && DURATION=1 || DURATION=$1
	use_driver "${words[1]}" "${words[2]}"
	"load_${words[3]}" "${words[@]:4}"
	reading "vcpus=$vcpus" "mtu=$(</sys/class/net/eth0/mtu)" "depth=$DEPTH" done=1
	STEP=$((STEP + 1))
done
unload_driver
