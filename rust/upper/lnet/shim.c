// SPDX-License-Identifier: GPL-2.0
/*
 * The only file that includes Lustre's headers. It translates between LNet's
 * structures and those of shim.h, and leaves every decision to Rust.
 */

#include <linux/module.h>
#include <linux/uio.h>
#include <net/netlink.h>

#include "releases.h"
#include "shim.h"

static_assert(sizeof(struct lnet_hdr_nid4) == O2IB_LNET_HEADER_SIZE);

/* proto/health.rs has these numbers. */
static_assert(LNET_MSG_STATUS_OK == 0 && LNET_MSG_STATUS_LOCAL_DROPPED == 2 &&
	      LNET_MSG_STATUS_LOCAL_ABORTED == 3 && LNET_MSG_STATUS_LOCAL_ERROR == 5 &&
	      LNET_MSG_STATUS_LOCAL_TIMEOUT == 6 && LNET_MSG_STATUS_REMOTE_ERROR == 7 &&
	      LNET_MSG_STATUS_REMOTE_DROPPED == 8 && LNET_MSG_STATUS_REMOTE_TIMEOUT == 9 &&
	      LNET_MSG_STATUS_NETWORK_TIMEOUT == 10);

static const struct o2ib_lnet_ops *ops;
static void *ops_context;

/* Tunables */

#define FOR_EACH_NI_TUNABLE(op) do {					\
	op(version); op(peercredits_hiw); op(concurrent_sends);		\
	op(map_on_demand); op(fmr_pool_size); op(fmr_flush_trigger);	\
	op(fmr_cache); op(ntx); op(conns_per_peer);			\
} while (0)

#define LOAD(field) (ours->field = theirs->lnd_tun_u.lnd_o2ib.lnd_##field)
#define STORE(field) (theirs->lnd_tun_u.lnd_o2ib.lnd_##field = ours->field)

static void load_ni_tunables(struct o2ib_lnet_ni_tunables *ours,
			     const struct lnet_lnd_tunables *theirs)
{
	*ours = (struct o2ib_lnet_ni_tunables){ .tos = -1 };
	FOR_EACH_NI_TUNABLE(LOAD);
#ifdef O2IB_HAVE_TUNABLE_TIMEOUT
	LOAD(timeout);
#endif
#ifdef O2IB_HAVE_TUNABLE_TOS
	LOAD(tos);
#endif
}

static void store_ni_tunables(struct lnet_lnd_tunables *theirs,
			      const struct o2ib_lnet_ni_tunables *ours)
{
	FOR_EACH_NI_TUNABLE(STORE);
#ifdef O2IB_HAVE_TUNABLE_TIMEOUT
	STORE(timeout);
#endif
#ifdef O2IB_HAVE_TUNABLE_TOS
	STORE(tos);
#endif
}

static void load_net_tunables(struct o2ib_lnet_net_tunables *ours,
			      const struct lnet_ioctl_config_lnd_cmn_tunables *theirs)
{
	ours->peer_timeout = theirs->lct_peer_timeout;
	ours->peer_credits = theirs->lct_peer_tx_credits;
	ours->peer_buffer_credits = theirs->lct_peer_rtr_credits;
	ours->credits = theirs->lct_max_tx_credits;
}

static void store_net_tunables(struct lnet_ioctl_config_lnd_cmn_tunables *theirs,
			       const struct o2ib_lnet_net_tunables *ours)
{
	theirs->lct_peer_timeout = ours->peer_timeout;
	theirs->lct_peer_tx_credits = ours->peer_credits;
	theirs->lct_peer_rtr_credits = ours->peer_buffer_credits;
	theirs->lct_max_tx_credits = ours->credits;
}

#ifdef O2IB_HAVE_TUN_DEFAULTS
static int shim_tun_defaults(struct lnet_lnd_tunables *lnd,
			     struct lnet_ioctl_config_lnd_cmn_tunables *common)
{
	struct o2ib_lnet_ni_tunables ni = {};
	struct o2ib_lnet_net_tunables net;

	load_net_tunables(&net, common);
	ops->defaults(&ni, &net);
	store_ni_tunables(lnd, &ni);
	store_net_tunables(common, &net);
	return 0;
}
#endif

#ifdef O2IB_HAVE_NL_TUNABLES
#define KEY(name, type) { .lkp_value = name, .lkp_data_type = type }

static const struct ln_key_list keys = {
	.lkl_maxattr = O2IB_LNET_KEY_TOS,
	.lkl_list = {
		[O2IB_LNET_KEY_PEERCREDITS_HIW] = KEY("peercredits_hiw", NLA_U32),
		[O2IB_LNET_KEY_CONCURRENT_SENDS] = KEY("concurrent_sends", NLA_U32),
		[O2IB_LNET_KEY_MAP_ON_DEMAND] = KEY("map_on_demand", NLA_FLAG),
		[O2IB_LNET_KEY_FMR_POOL_SIZE] = KEY("fmr_pool_size", NLA_U32),
		[O2IB_LNET_KEY_FMR_FLUSH_TRIGGER] = KEY("fmr_flush_trigger", NLA_U32),
		[O2IB_LNET_KEY_FMR_CACHE] = KEY("fmr_cache", NLA_U32),
		[O2IB_LNET_KEY_NTX] = KEY("ntx", NLA_U16),
		[O2IB_LNET_KEY_CONNS_PER_PEER] = KEY("conns_per_peer", NLA_U16),
		[O2IB_LNET_KEY_TIMEOUT] = KEY("timeout", NLA_U32),
		[O2IB_LNET_KEY_TOS] = KEY("tos", NLA_S16),
	},
};

static int put_tunable(struct sk_buff *skb, unsigned int key, s64 value)
{
	switch (keys.lkl_list[key].lkp_data_type) {
	case NLA_FLAG:
		return nla_put_flag(skb, key);
	case NLA_U16:
		return nla_put_u16(skb, key, value);
	case NLA_S16:
		return nla_put_s16(skb, key, value);
	default:
		return nla_put_u32(skb, key, value);
	}
}

static int get_tunables(int cmd, struct sk_buff *skb, int type, void *data, bool backup)
{
	struct o2ib_lnet_ni_tunables tunables;
	struct lnet_ni *ni = data;
	unsigned int key;
	int err = 0;
	s64 value;

	if (!ni || !skb)
		return -EINVAL;
	if (cmd != LNET_CMD_NETS || type != LNET_NET_LOCAL_NI_ATTR_LND_TUNABLES)
		return -EOPNOTSUPP;

	load_ni_tunables(&tunables, &ni->ni_lnd_tunables);
	for (key = 1; key <= keys.lkl_maxattr && !err; key++)
		if (ops->get(&tunables, key, backup, &value))
			err = put_tunable(skb, key, value);
	return err;
}

#ifdef O2IB_HAVE_NL_BACKUP
#define shim_nl_get get_tunables
#else
static int shim_nl_get(int cmd, struct sk_buff *skb, int type, void *data)
{
	return get_tunables(cmd, skb, type, data, false);
}
#endif

static void set_default(struct o2ib_lnet_ni_tunables *tunables, int key)
{
	struct o2ib_lnet_net_tunables net = { -1, -1, -1, -1 };
	struct o2ib_lnet_ni_tunables defaults;
	s64 value;

	ops->defaults(&defaults, &net);
	/* One that is refused stays 0, which also stands for the module's value. */
	if (ops->get(&defaults, key, false, &value))
		ops->set(tunables, key, value);
}

/* An LNet without lnd_tun_defaults() asks for a default by giving no @attr. */
static int shim_nl_set(int cmd, struct nlattr *attr, int key, void *data)
{
	struct o2ib_lnet_ni_tunables tunables;
	int err = 0;

	if (cmd != LNET_CMD_NETS)
		return -EOPNOTSUPP;
	if (attr && nla_type(attr) != LN_SCALAR_ATTR_INT_VALUE)
		return -EINVAL;

	load_ni_tunables(&tunables, data);
	if (attr)
		err = ops->set(&tunables, key, nla_get_s64(attr));
	else
		set_default(&tunables, key);
	store_ni_tunables(data, &tunables);
	return err;
}
#endif

/* LNet's other calls */

/* LNet does not pin the module of an interface that is up. */
static int shim_startup(struct lnet_ni *ni)
{
	int err;

	if (!try_module_get(THIS_MODULE))
		return -ENETDOWN;

	err = ops->startup(ops_context, ni, &ni->ni_data);
	if (err)
		module_put(THIS_MODULE);
	return err;
}

/*
 * LNet holds ln_lnd_mutex here, and takes it under ln_api_mutex to add a net.
 * Any driver must wait here for its threads in lnet_parse(), which may need
 * ln_api_mutex. So adding a net while another is removed can deadlock, with
 * the C driver too, whose wait lockdep does not see. Dropping the mutex is no
 * cure: it also keeps such an addition from tripping an assertion in
 * lnet_ping_target_install_locked(). Hide it from lockdep, which would
 * otherwise turn itself off at the first shutdown.
 */
static void shim_shutdown(struct lnet_ni *ni)
{
	mutex_release(&the_lnet.ln_lnd_mutex.dep_map, _RET_IP_);
	ops->shutdown(ni->ni_data);
	mutex_acquire(&the_lnet.ln_lnd_mutex.dep_map, 0, 0, _RET_IP_);

	ni->ni_data = NULL;
	module_put(THIS_MODULE);
}

static int run_command(struct lnet_ni *ni, unsigned int command, struct libcfs_ioctl_data *data)
{
	struct o2ib_lnet_query query = { data->ioc_nid, data->ioc_count, data->ioc_u32[0] };
	int err = ops->ctl(ni->ni_data, command, &query);

	data->ioc_nid = query.nid;
	data->ioc_count = query.count;
	data->ioc_u32[0] = query.mtu;
	return err;
}

static int shim_ctl(struct lnet_ni *ni, unsigned int cmd, void *arg)
{
	switch (cmd) {
	case IOC_LIBCFS_GET_PEER:
		return run_command(ni, O2IB_LNET_GET_PEER, arg);
	case IOC_LIBCFS_GET_CONN:
		return run_command(ni, O2IB_LNET_GET_CONN, arg);
	case IOC_LIBCFS_CLOSE_CONNECTION:
		return run_command(ni, O2IB_LNET_CLOSE_CONN, arg);
	case IOC_LIBCFS_DEL_PEER:
		return run_command(ni, O2IB_LNET_DEL_PEER, arg);
	default:
		return -EINVAL;
	}
}

static int shim_send(struct lnet_ni *ni, void *private, struct lnet_msg *msg)
{
	bool is_get = msg->msg_type == LNET_MSG_GET;
	struct o2ib_lnet_envelope envelope = {
		.len = is_get && msg->msg_md ? msg->msg_md->md_length : msg->msg_len,
		.large_nid = !nid_is_nid4(&msg->msg_target.nid) ||
			     !nid_is_nid4(&msg->msg_hdr.src_nid) ||
			     !nid_is_nid4(&msg->msg_hdr.dest_nid),
		.is_get = is_get,
		.routed = msg->msg_routing || msg->msg_target_is_router,
	};

	/* A rule from "lctl net_drop_add -e" fails the send. */
	if (lnet_send_error_simulation(msg, &msg->msg_health_status)) {
		lnet_finalize(msg, -EINVAL);
		return 0;
	}

	if (!envelope.large_nid) {
		envelope.to = lnet_nid_to_nid4(&msg->msg_target.nid);
		lnet_hdr_to_nid4(&msg->msg_hdr, (struct lnet_hdr_nid4 *)envelope.header);
	}
	ops->send(ni->ni_data, msg, &envelope);
	return 0;
}

#ifdef O2IB_HAVE_RECV_ITER
static int shim_recv(struct lnet_ni *ni, void *private, struct lnet_msg *msg, int delayed,
		     struct iov_iter *to, unsigned int offered)
{
	struct o2ib_lnet_pages wanted = { to->bvec, to->nr_segs, to->iov_offset, to->count };

	ops->recv(private, msg, &wanted);
	return 0;
}
#else
static int shim_recv(struct lnet_ni *ni, void *private, struct lnet_msg *msg, int delayed,
		     unsigned int count, struct bio_vec *vecs, unsigned int offset,
		     unsigned int len, unsigned int offered)
{
	struct o2ib_lnet_pages wanted = { vecs, count, offset, len };

	ops->recv(private, msg, &wanted);
	return 0;
}
#endif

static unsigned int shim_get_dev_prio(struct lnet_ni *ni, unsigned int gpu)
{
	return ops->gpu_priority(ni->ni_data, gpu);
}

#ifdef O2IB_HAVE_GET_TIMEOUT
static int shim_get_timeout(void)
{
	return ops->timeout();
}
#endif

static const struct lnet_lnd lnd = {
	.lnd_type = O2IBLND,
	.lnd_startup = shim_startup,
	.lnd_shutdown = shim_shutdown,
	.lnd_ctl = shim_ctl,
	.lnd_send = shim_send,
	.lnd_recv = shim_recv,
	.lnd_get_dev_prio = shim_get_dev_prio,
#ifdef O2IB_HAVE_GET_TIMEOUT
	.lnd_get_timeout = shim_get_timeout,
#endif
#ifdef O2IB_HAVE_TUN_DEFAULTS
	.lnd_tun_defaults = shim_tun_defaults,
#endif
#ifdef O2IB_HAVE_NL_TUNABLES
	.lnd_nl_get = shim_nl_get,
	.lnd_nl_set = shim_nl_set,
	.lnd_keys = &keys,
#endif
};

/* Rust's calls */

int o2ib_lnet_register(const struct o2ib_lnet_ops *new_ops, void *context)
{
	int err = libcfs_setup();

	if (err)
		return err;

	/*
	 * Lustre 2.16 calls its module in_kernel_ko2iblnd, so the kernel lets
	 * both load, and LNet would panic on a second registration.
	 */
	if (READ_ONCE(the_lnet.ln_lnds[O2IBLND])) {
		pr_err(KBUILD_MODNAME ": LNet already has an o2ib driver. Unload that one first\n");
		return -EBUSY;
	}

	ops = new_ops;
	ops_context = context;
	lnet_register_lnd(&lnd);
	return 0;
}

void o2ib_lnet_unregister(void)
{
	lnet_unregister_lnd(&lnd);
}

unsigned int o2ib_lnet_timeout(void)
{
	return lnet_get_lnd_timeout();
}

bool o2ib_lnet_cpt_has_cpu(int cpt, unsigned int cpu)
{
	cpumask_var_t *mask = cfs_cpt_cpumask(lnet_cpt_table(), cpt);

	return !mask || cpumask_test_cpu(cpu, *mask);
}

void o2ib_lnet_ni_config(struct lnet_ni *ni, struct o2ib_lnet_config *config)
{
	config->net_ns = ni->ni_net_ns;
	config->name = ni->ni_interface;
	config->large_nid = !nid_is_nid4(&ni->ni_nid);
	config->nid = LNET_MKNID(LNET_NID_NET(&ni->ni_nid), ntohl(ni->ni_nid.nid_addr[0]));
	config->has_tunables = ni->ni_lnd_tunables_set;
	load_ni_tunables(&config->ni, &ni->ni_lnd_tunables);
	load_net_tunables(&config->net, &ni->ni_net->net_tunables);
}

/* Returns the length of @list, which the caller then frees. */
int o2ib_lnet_ni_addresses(struct lnet_ni *ni, struct lnet_inetdev **list)
{
	return o2ib_inet_enumerate(list, ni->ni_net_ns);
}

void o2ib_lnet_address_at(const struct lnet_inetdev *list, int index,
			  struct o2ib_lnet_address *address)
{
	address->label = list[index].li_name;
	address->ipv4 = o2ib_inetdev_ipv4(&list[index]);
	address->cpt = list[index].li_cpt;
}

int o2ib_lnet_ni_bind(struct lnet_ni *ni, const struct o2ib_lnet_address *address)
{
	int err = 0;

	ni->ni_nid.nid_size = 0;
	ni->ni_nid.nid_addr[0] = htonl(address->ipv4);
	ni->ni_dev_cpt = address->cpt;

	if (!ni->ni_interface || !*ni->ni_interface)
		err = lnet_ni_add_interface(ni, (char *)address->label);
	return err ?: lnet_ni_set_default_cpts(ni);
}

void o2ib_lnet_ni_set_tunables(struct lnet_ni *ni, const struct o2ib_lnet_ni_tunables *tunables,
			       const struct o2ib_lnet_net_tunables *net)
{
	store_ni_tunables(&ni->ni_lnd_tunables, tunables);
	store_net_tunables(&ni->ni_net->net_tunables, net);
}

/* Returns -1 after the last of the interface's CPU partitions. */
int o2ib_lnet_ni_cpt_at(struct lnet_ni *ni, unsigned int index)
{
	if (!ni->ni_cpts)
		return index < LNET_CPT_NUMBER ? index : -1;
	return index < ni->ni_ncpts ? ni->ni_cpts[index] : -1;
}

int o2ib_lnet_ni_cpt_of(struct lnet_ni *ni, u64 peer)
{
	struct lnet_nid nid;

	lnet_nid4_to_nid(peer, &nid);
	return lnet_nid2cpt(&nid, ni);
}

u16 o2ib_lnet_ni_conns_per_peer(struct lnet_ni *ni)
{
	return READ_ONCE(ni->ni_lnd_tunables.lnd_tun_u.lnd_o2ib.lnd_conns_per_peer);
}

bool o2ib_lnet_ni_is_listed(struct lnet_ni *ni)
{
	struct lnet_ni *found = lnet_nid_to_ni_addref(&ni->ni_nid);

	if (found)
		lnet_ni_decref(found);
	return found == ni;
}

/* Returns the old value. */
bool o2ib_lnet_ni_set_fatal(struct lnet_ni *ni, bool fatal)
{
	return lnet_set_link_fatal_state(ni, fatal);
}

void o2ib_lnet_ni_announce(struct lnet_ni *ni)
{
	if (READ_ONCE(ni->ni_state) == LNET_NI_STATE_ACTIVE)
		o2ib_announce_state(ni);
}

void o2ib_lnet_ni_peer_down(struct lnet_ni *ni, u64 peer, s64 last_alive)
{
	struct lnet_nid nid;

	lnet_nid4_to_nid(peer, &nid);
	/* LNet's clock lags ours by up to a tick, and it ignores news from its future. */
	lnet_notify(ni, &nid, false, false, min(last_alive, ktime_get_seconds()));
}

int o2ib_lnet_ni_parse(struct lnet_ni *ni, const u8 *header, u64 from, void *private, bool rdma)
{
	struct lnet_hdr hdr;
	struct lnet_nid nid;

	lnet_hdr_from_nid4(&hdr, (const struct lnet_hdr_nid4 *)header);
	lnet_nid4_to_nid(from, &nid);
	return lnet_parse(ni, &hdr, &nid, private, rdma);
}

bool o2ib_lnet_msg_is_gpu(struct lnet_msg *msg)
{
	return lnet_md_is_gpu(msg->msg_md);
}

void o2ib_lnet_msg_payload(struct lnet_msg *msg, struct o2ib_lnet_pages *pages)
{
	*pages = (struct o2ib_lnet_pages){
		msg->msg_kiov, msg->msg_niov, msg->msg_offset, msg->msg_len
	};
}

void o2ib_lnet_msg_sink(struct lnet_msg *msg, struct o2ib_lnet_pages *pages)
{
	struct lnet_libmd *md = msg->msg_md;

	*pages = (struct o2ib_lnet_pages){ md->md_kiov, md->md_niov, 0, md->md_length };
}

struct lnet_msg *o2ib_lnet_msg_create_reply(struct lnet_ni *ni, struct lnet_msg *get)
{
	return lnet_create_reply_msg(ni, get);
}

void o2ib_lnet_msg_set_reply_len(struct lnet_ni *ni, struct lnet_msg *reply, unsigned int len)
{
	lnet_set_reply_msg_len(ni, reply, len);
}

void o2ib_lnet_msg_finalize(struct lnet_msg *msg, int status, unsigned int health)
{
	msg->msg_health_status = health;
	lnet_finalize(msg, status);
}

unsigned int o2ib_lnet_gpu_priority(void *dev, unsigned int gpu)
{
	return lnet_get_dev_prio(dev, gpu);
}

int o2ib_lnet_gpu_map(void *dev, void *sg, int nents, int direction)
{
	return lnet_rdma_map_sg_attrs(dev, sg, nents, direction);
}

void o2ib_lnet_gpu_unmap(void *dev, void *sg, int nents, int direction)
{
	lnet_rdma_unmap_sg(dev, sg, nents, direction);
}
