#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The packages and "make install", on machines that have no checkout. Without KVM, the virtual
# machines of the last case need a core each for well over ten minutes, to compile the module.
#
# lab-tags: host slow
# lab-options: --timeout 5400 --memory 4G

# shellcheck source=selftests/lib.sh
source "$(dirname "$0")/lib.sh"

# The tree is for DKMS alone: the clean machines have no Lustre.
LUSTRE_TREE='' LAB_OPTIONS=()
while (($#)); do
	if [[ $1 == --lustre ]]; then
		LUSTRE_TREE=$2
		shift
	else
		LAB_OPTIONS+=("$1")
	fi
	shift
done

# Creates $SCRATCH, with our packages and the kernel's.
gather_packages()
{
	local packages

	make_scratch
	packages=$("$LAB" export && make -s -C "$CHECKOUT" package 2>"$SCRATCH/log") ||
		fail "$(<"$SCRATCH/log")"
	xargs -d '\n' cp -t "$SCRATCH" <<<"$packages"
}

# stock_headers KERNEL
stock_headers()
{
	"$LAB" exec --kernel "$1" printenv KDIR
}

# in_debian SCRIPT [ARGUMENT]...
# Runs one of packages/*.sh in a new, minimal Debian root. With $KEPT, leaves the root there.
in_debian()
{
	local root mirror format=null

	gather_packages
	# shellcheck disable=SC2016 # It is set in the toolchain root.
	root=$(lab_exec sh -c 'echo "$KO2IBLND_LAB_CACHE/root"')
	read -r _ mirror _ <"$root/etc/apt/sources.list"
	cp "$SELFTESTS"/{packages/*.sh,lib/assert.sh} "$SCRATCH"
	[[ ! -v KEPT ]] || format=tar
	mmdebstrap --quiet --variant=apt --format=$format --include=ca-certificates \
		--keyring=/usr/share/keyrings/debian-archive-keyring.gpg --dpkgopt=force-unsafe-io \
		--aptopt="$root/etc/apt/apt.conf.d/99mmdebstrap" --skip=cleanup/apt,output/dev \
		--aptopt='APT::Default-Release "trixie"' \
		--customize-hook="sync-in ${SCRATCH@Q} /srv" \
		--customize-hook="sh \"\$1/srv/enter.sh\" \"\$1\" ${LUSTRE_TREE@Q} ${*@Q} >&2" \
		trixie - "deb $mirror trixie main" "deb $mirror bookworm main" |
		if [[ -v KEPT ]]; then tar -x --no-same-owner -C "$KEPT"; else cat; fi
}

builds_for_lnet()
{
	[[ $LUSTRE_TREE ]] || skip "this needs --lustre"
	in_debian lnet.sh "$(lustre_release)"
}

lustre_release()
{
	grep -ao 'vermagic=[^ ]*' "$LUSTRE_TREE/lnet/lnet/lnet.ko" | cut -d = -f 2
}

# apt and DKMS run on the host, for speed. Then a machine with each kernel works from that root.
stock_upgrade()
{
	local old new KEPT

	old=$(stock_headers debian-6.1)
	new=$(stock_headers debian-6.12)
	make_scratch
	KEPT=$SCRATCH
	in_debian upgrade.sh "${old##*/linux-headers-}" "${new##*/linux-headers-}"
	# The machines mount on it, and cannot write to the root.
	mkdir "$KEPT/dev"
	lab_run --kernel debian-6.1,debian-6.12 --bind "$KEPT" --env "CLEAN_ROOT=$KEPT" \
		"$SELFTESTS/packages/upgraded.sh" 2>&1 | sed --unbuffered 's/^/  /'
}

# Makes what Lustre's packages would give from the tree: its bare source, and its modules.
packaged_lustre()
{
	local make versions

	[[ $LUSTRE_TREE ]] || skip "this needs --lustre"
	make_scratch
	mkdir "$SCRATCH"/{source,modules}
	tar -c -C "$LUSTRE_TREE" --exclude={'*.o','*.ko','.*.cmd',Module.symvers,./config.{h,status}} \
		--exclude={.libs,.git} . | tar -x -C "$SCRATCH/source"
	find "$LUSTRE_TREE" -name '*.ko' ! -name conftest.ko -exec cp -t "$SCRATCH/modules" {} +
	# shellcheck disable=SC2016 # $KDIR is set in the toolchain root.
	make=("$LAB" exec --lustre "$LUSTRE_TREE" sh -c 'make -s KDIR="$KDIR" "$@"' make -C "$CHECKOUT"
		OUTPUT="$SCRATCH/output" LUSTRE="$SCRATCH/source" LUSTRE_MODULES="$SCRATCH/modules")

	"${make[@]}"
	assert_eq "$(lab_exec modinfo --field host "$SCRATCH/output/ko2iblnd.ko")" lnet
	versions=$(lab_exec modprobe --show-modversions "$SCRATCH/output/ko2iblnd.ko") ||
		skip "the tree's kernel has no symbol versions"
	assert_match "$versions" "$(grep -w lnet_register_lnd "$LUSTRE_TREE/Module.symvers" | cut -f 1,2)"

	# The copy is changed and not the source, to spare a second run of configure.
	find "$SCRATCH/output/lustre" -name lib-types.h \
		-exec sed -i 's/^struct lnet_ni {/& long added;/' {} +
	assert_fails 'the installed LNet has other structures' "${make[@]}"
}

rpms()
{
	local kdir release package

	make_scratch
	kdir=$(stock_headers debian-6.12)
	release=${kdir##*/linux-headers-}
	make -s -C "$CHECKOUT" package KDIR="$kdir" >"$SCRATCH/list" 2>"$SCRATCH/log" ||
		fail "$(<"$SCRATCH/log")"
	assert_eq "$(grep -c '\.rpm$' "$SCRATCH/list")" 3
	mkdir "$SCRATCH/root"
	grep '\.rpm$' "$SCRATCH/list" | while read -r package; do
		lab_exec rpm2cpio "$package" | lab_exec cpio -id --quiet -D "$SCRATCH/root"
	done
	cd "$SCRATCH/root"

	assert_match "$(lab_exec modinfo --field vermagic "$PWD/lib/modules/$release"/*/ko2iblnd.ko*)" \
		"^${release//+/[+]} "
	assert_no_match "$(lab_exec rpm -qp --requires "$(grep /kmod- "$SCRATCH/list")")" \
		'gcc|rust|make|dkms' "what the kmod requires"
	assert_match "$(cat usr/src/ko2iblnd-*/dkms.conf)" 'PACKAGE_VERSION="[0-9]'
	# There is no C library at all in this root, so an old one can do no harm.
	assert_match "$(unshare --map-root-user --root=. /usr/sbin/o2ibctl --help)" doctor
}

clean_machines()
{
	local git=(lab_exec git -c user.name=test -c user.email=test@example.org)

	gather_packages
	lab_exec dpkg-deb --extract "$SCRATCH"/linux-image-*.deb "$SCRATCH/image"

	# What is tested is the checkout as it stands, committed or not.
	"${git[@]}" init --quiet --bare --initial-branch=main "$SCRATCH/ko2iblnd.git"
	git+=(--git-dir="$SCRATCH/ko2iblnd.git" --work-tree="$CHECKOUT")
	"${git[@]}" add --all "$CHECKOUT"
	"${git[@]}" commit --quiet --message=snapshot

	lab_run --no-build --image "$SCRATCH"/image/boot/vmlinuz-* --shared "$SCRATCH" \
		"$SELFTESTS/packages/guest.sh" 2>&1 | sed --unbuffered 's/^/  /'
}

# The lab's kernel signs nothing, so its headers are made to look like those of one that does.
signed_and_compressed()
{
	local built tree

	gather_packages
	built=$("$LAB" build --only module)
	lab_exec dpkg-deb --extract "$SCRATCH"/linux-headers-*.deb "$SCRATCH"
	tree=$(echo "$SCRATCH"/usr/src/*)
	printf 'CONFIG_MODULE_%s\n' SIG_ALL=y SIG_HASH=sha256 SIG_KEY=certs/signing_key.pem \
		COMPRESS_ALL=y COMPRESS_GZIP=y >>"$tree/include/config/auto.conf"
	mkdir "$tree/certs"
	# shellcheck disable=SC2016 # $KSRC is set in the toolchain root.
	"$LAB" exec sh -c 'gcc -I "$KSRC/tools/include/uapi" "$0.c" -o "$0" -lcrypto' \
		"$tree/scripts/sign-file"
	lab_exec openssl req -quiet -x509 -nodes -newkey rsa:2048 -subj '/CN=a test key' \
		-keyout "$tree/certs/signing_key.pem" -outform DER -out "$tree/certs/signing_key.x509"
	lab_exec make -s -C "$CHECKOUT" KDIR="$tree" DESTDIR="$SCRATCH" OUTPUT="${built%/*}" \
		modules_install
	gunzip "$SCRATCH"/lib/modules/*/ko2iblnd-rust/ko2iblnd.ko.gz
	assert_eq "$(lab_exec modinfo -F signer "$SCRATCH"/lib/modules/*/*/ko2iblnd.ko)" "a test key"
}

test_case "a minimal Debian gets all it needs, and keeps Lustre's driver" in_debian minimal.sh
test_case "DKMS builds for LNet, and gives Lustre's driver back" builds_for_lnet
test_case "the module builds against packaged Lustre, and not against other source" packaged_lustre
test_case "on Debian's own kernels, data moves before and after an upgrade" stock_upgrade
test_case "the RPMs pass rpmlint, and need no compiler or C library on a node" rpms
test_case "make install signs and compresses as the kernel does" signed_and_compressed
test_case "clean machines install, move verified data and uninstall" clean_machines
run_cases
