#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The Debian packages and "make install", on machines that have no checkout. Without KVM, the
# virtual machines need a core each for well over ten minutes, to compile the module.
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

# in_debian SCRIPT
# Runs one of packages/*.sh in a new, minimal Debian root.
in_debian()
{
	local root

	gather_packages
	# shellcheck disable=SC2016 # It is set in the toolchain root.
	root=$(lab_exec sh -c 'echo "$KO2IBLND_LAB_CACHE/root"')
	cp "$SELFTESTS"/{packages/*.sh,lib/assert.sh} "$SCRATCH"
	mmdebstrap --quiet --variant=apt --format=null --include=ca-certificates \
		--keyring=/usr/share/keyrings/debian-archive-keyring.gpg --dpkgopt=force-unsafe-io \
		--aptopt="$root/etc/apt/apt.conf.d/99mmdebstrap" --skip=cleanup/apt \
		--customize-hook="sync-in ${SCRATCH@Q} /srv" \
		--customize-hook="sh \"\$1/srv/enter.sh\" \"\$1\" $1 ${LUSTRE_TREE@Q}" \
		trixie - "$(head -n 1 "$root/etc/apt/sources.list")"
}

builds_for_lnet()
{
	[[ $LUSTRE_TREE ]] || skip "this needs --lustre"
	in_debian lnet.sh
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
test_case "make install signs and compresses as the kernel does" signed_and_compressed
test_case "clean machines install, move verified data and uninstall" clean_machines
run_cases
