/* SPDX-License-Identifier: GPL-2.0 */
/*
 * Lustre's headers, and the calls of the latest LNet where an earlier one has
 * them in another form. Makefile.lnet probes the tree for the O2IB_HAVE_* macros.
 */

#ifndef KO2IBLND_LNET_RELEASES_H
#define KO2IBLND_LNET_RELEASES_H

#ifdef O2IB_HAVE_LINUX_LIBCFS
#include <linux/libcfs/libcfs.h>
#else
#include <libcfs/libcfs.h>
#endif

#ifdef O2IB_HAVE_LINUX_LNET
#include <linux/lnet/lib-lnet.h>
#include <linux/lnet/lnet_rdma.h>
#else
#include <lnet/lib-lnet.h>
#include <lnet/lnet_rdma.h>
#endif

#ifndef O2IB_HAVE_LIBCFS_SETUP
/* libcfs has set itself up as it loaded. */
static inline int libcfs_setup(void)
{
	return 0;
}
#endif

#ifdef O2IB_HAVE_INETDEV_IPV6
static inline int o2ib_inet_enumerate(struct lnet_inetdev **list, struct net *net)
{
	return lnet_inet_enumerate(list, net, false);
}

static inline u32 o2ib_inetdev_ipv4(const struct lnet_inetdev *dev)
{
	return dev->li_size == sizeof(__be32) ? ntohl(dev->li_ipaddr) : 0;
}
#else
static inline int o2ib_inet_enumerate(struct lnet_inetdev **list, struct net *net)
{
	return lnet_inet_enumerate(list, net);
}

static inline u32 o2ib_inetdev_ipv4(const struct lnet_inetdev *dev)
{
	return dev->li_ipaddr;
}
#endif

#ifndef O2IB_HAVE_ADD_INTERFACE
/* The C driver of such a release leaves the interface without a name too. */
static inline int lnet_ni_add_interface(struct lnet_ni *ni, char *name)
{
	return 0;
}
#endif

#ifndef O2IB_HAVE_DEFAULT_CPTS
static inline int lnet_ni_set_default_cpts(struct lnet_ni *ni)
{
	return 0;
}
#endif

#ifndef O2IB_HAVE_LINK_FATAL_STATE
static inline u32 lnet_set_link_fatal_state(struct lnet_ni *ni, unsigned int fatal)
{
	return atomic_xchg(&ni->ni_fatal_error_on, fatal);
}
#endif

#ifdef O2IB_HAVE_PING_BUFFER_UPDATE
/*
 * 2.17.0 copies "down" from each ping buffer to the next, and takes it back
 * only as an interface regains its full health. One that lost no health while
 * its link was down would stay down for good (LU-20093).
 */
static inline void o2ib_announce_state(struct lnet_ni *ni)
{
	if (!atomic_read(&ni->ni_fatal_error_on) &&
	    atomic_read(&ni->ni_healthv) == LNET_MAX_HEALTH_VALUE)
		lnet_ni_set_status(ni, LNET_NI_STATUS_UP);
	lnet_mark_ping_buffer_for_update();
}
#else
/*
 * Such a release copies the state into its ping buffer only as a net is added
 * or removed, and would go on reading "down" from there after a recovery.
 */
static inline void o2ib_announce_state(struct lnet_ni *ni)
{
	bool fatal = atomic_read(&ni->ni_fatal_error_on);

	lnet_ni_set_status(ni, fatal ? LNET_NI_STATUS_DOWN : LNET_NI_STATUS_UP);
}
#endif

#ifndef O2IB_HAVE_NOTIFY_LARGE_NID
#define lnet_notify(ni, nid, ...) lnet_notify(ni, lnet_nid_to_nid4(nid), __VA_ARGS__)
#endif

#ifndef O2IB_HAVE_MD_IS_GPU
/* As LNet itself does, this judges a buffer by its first page. */
static inline bool lnet_md_is_gpu(struct lnet_libmd *md)
{
	return md && md->md_niov && lnet_is_rdma_only_page(md->md_kiov[0].bv_page);
}
#endif

#endif
