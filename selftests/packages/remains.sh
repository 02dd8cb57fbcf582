# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# What an installation could leave behind.

# Lists the system's files, and sums up the index of modules. DKMS keeps its signing key for all
# its modules.
system_files()
{
	find /boot /etc /usr/{local,src,lib/{modules,systemd},sbin} /var/lib/dkms \
		/usr/share/{bash-completion,dkms,doc/{ko2iblnd-dkms,o2ibctl},fish,man/man8,o2ibctl,zsh} \
		/var/lib/systemd/deb-systemd-helper-enabled/*o2ib* \
		-name 'linux-headers-*' -prune -o ! -name 'mok.*' -print 2>/dev/null | sort || true
	cksum /usr/lib/modules/*/modules.{dep,alias,symbols}
}
