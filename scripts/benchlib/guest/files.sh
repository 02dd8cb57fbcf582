# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# fio on a Lustre file system in the server's memory.

readonly MOUNT=/mnt/lustre FIO_STARTED=/run/lab/fio-started MOST_FILES=16384

# The back end cannot be restarted, so it stays mounted while the drivers change.
_mount_once()
{
	[[ ! -d /sys/module/lustre ]] || return 0
	is_client || wbcfs_serve
	barrier
	if is_client; then
		wbcfs_mount "$MOUNT"
		wait_for 120 wbcfs_is_connected
		lctl set_param -n 'llite.*.statahead_max=0'
	fi
}

# _calls NAME
# Leaves in $REPLY how often the client's file system has been asked for that.
_calls()
{
	local files=(/sys/kernel/debug/lustre/llite/*/stats) pattern=$'\n'"$1 +([0-9]+)"

	REPLY=0
	[[ ! $(<"${files[0]}") =~ $pattern ]] || REPLY=${BASH_REMATCH[1]}
}

# _has_made NAME COUNT
_has_made()
{
	kill -0 "$_fio" || die "fio has ended: $(</run/lab/fio.log)"
	_calls "$1"
	((REPLY >= $2))
}

# _start_fio create|stat|read|write SIZE THREADS
# Sets $_fio to its process, and returns once every thread has begun.
_start_fio()
{
	local directory=$MOUNT/$1-$2-$3 link=/run/lab/files begin="echo >>$FIO_STARTED"
	local locks=1000 options

	[[ $1 != create ]] || directory+=-$STEP
	mkdir -p "$directory"
	ln -sfT "$directory" $link
	case $1 in
	create)
		# fio first looks for each of its files, which it can do faster where there are none.
		ln -sfT /run/lab $link
		begin="ln -sfT $directory $link; $begin"
		options=(--ioengine=filecreate --create_on_open=1 --file_service_type=sequential)
		options+=(--nrfiles=$((MOST_FILES / $3)) --filesize=4k --openfiles=1)
		;;
	stat)
		# With the locks of all the files, the client would answer for itself.
		locks=8
		options=(--ioengine=filestat --nrfiles=$((2 + 30 / $3)) --filesize=4k --time_based)
		;;
	*) options=(--rw="$1" --bs="$2" --size=$((4 * $2)) --direct=1 --time_based) ;;
	esac
	lctl set_param -n "ldlm.namespaces.lab-*.lru_size=$locks"
	: >"$FIO_STARTED"
	env --chdir=/run/lab fio --name=job --thread --numjobs="$3" --directory=$link/. --runtime=3600 \
		--fallocate=none --invalidate=0 --gtod_reduce=1 --disk_util=0 --eta=never \
		--group_reporting --exec_prerun="$begin; true" "${options[@]}" &>/run/lab/fio.log &
	_fio=$!
	wait_for 300 _fio_has_started "$3"
}

_fio_has_started()
{
	local lines

	kill -0 "$_fio" || die "fio has ended: $(</run/lab/fio.log)"
	mapfile lines <"$FIO_STARTED"
	((${#lines[@]} == $1))
}

_stop_fio()
{
	# First, as the signal may fail the calls that it interrupts.
	[[ $(</run/lab/fio.log) != *error* ]] || die "fio failed: $(</run/lab/fio.log)"
	kill -INT "$_fio" || die "fio ended too early: $(</run/lab/fio.log)"
	wait "$_fio" || true
}

# load_fs create|stat|read|write SIZE THREADS
# As with lnet_selftest, the meter sees a stretch in the middle.
load_fs()
{
	local -A counters=([create]=open [stat]=getattr [read]=read_bytes [write]=write_bytes)
	local counter=${counters[$1]} before calls=0 start micros

	_mount_once
	meter_prepare
	if is_client; then
		_start_fio "$@"
		_calls "$counter"
		wait_for 120 _has_made "$counter" $((REPLY + $3 + 8))
	fi
	barrier

	meter_start
	start=${EPOCHREALTIME/./}
	if is_client; then
		_calls "$counter"
		before=$REPLY
		pause $(($2 >= 1048576 ? 2 * DURATION : DURATION))
		_calls "$counter"
		calls=$((REPLY - before))
	fi
	micros=$((${EPOCHREALTIME/./} - start))
	from_client "$calls"
	calls=$REPLY
	meter_stop
	reading "operations=$calls" "seconds=${micros}e-6"
	barrier

	! is_client || _stop_fio
	barrier
	meter_finish
}
