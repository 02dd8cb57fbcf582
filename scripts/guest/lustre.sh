# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Sourced by init when there is a Lustre tree: makes it look installed.
#
# modprobe finds Lustre's modules, and finds $KO under the name ko2iblnd.
# Lustre's own driver is $KO_C.

lustre_install_modules()
{
	local directory module

	directory=/usr/lib/modules/$(uname -r)/updates
	mkdir -p "$directory"
	while read -r module; do
		if [[ $module == */ko2iblnd.ko ]]; then
			export KO_C=$module
		else
			echo "$module"
		fi
	done < <(find "$LUSTRE" -name '*.ko' -not -path '*/.*') >/run/lab/lustre-modules
	xargs -r ln -sf -t "$directory" </run/lab/lustre-modules
	ln -s "$KO" "$directory"
	depmod
}

lustre_install_modules
PATH+=:$LUSTRE/lnet/utils:$LUSTRE/lustre/utils
# mount looks for its helpers in /sbin only.
ln -s "$LUSTRE/lustre/utils/mount.lustre" /usr/sbin/
