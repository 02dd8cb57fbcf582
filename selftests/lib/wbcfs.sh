# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# A Lustre file system in node 2's memory, for tests and benchmarks. It needs lnet.sh, but not the
# test frame.

# For node 2, once its net is up.
wbcfs_serve()
{
	local target

	modprobe -a lustre osd_wbcfs mgs mdt ofd mdd lod osp
	for target in MDT OST; do
		mkdir -p "/mnt/$target"
		LUSTRE=$LUSTRE/lustre OSD_WBC_FSNAME=lab OSD_WBC_TGT_TYPE=$target OSD_WBC_INDEX=0 \
			OSD_WBC_PRIMARY_MDT=1 OSD_WBC_MGS_NID=$(nid 2) \
			mount -t lustre lustre-wbcfs "/mnt/$target"
	done
	lctl set_param -n mdt.lab-MDT0000.identity_upcall=NONE
}

# wbcfs_mount DIRECTORY
wbcfs_mount()
{
	modprobe lustre
	mkdir -p "$1"
	mount -t lustre "$(nid 2):/lab" "$1"
}

# Whether the client has reached the OST, which it does only after it has mounted.
wbcfs_is_connected()
{
	[[ $(lctl get_param -n 'osc.lab-OST0000-osc-[^M]*.ost_server_uuid') =~ FULL|IDLE ]]
}
