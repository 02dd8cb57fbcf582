// SPDX-License-Identifier: GPL-2.0
/*
 * A mock of LNet behind shim.h, so that the Rust above that seam is tested
 * where there is no Lustre. It has one interface and two CPU partitions.
 *
 * A test writes commands to ko2iblnd-mock in debugfs, and finds each call that
 * the driver makes as a "mock:" line in the kernel's log. As LNet does, the
 * mock relies on its user not to send while the interface is being stopped.
 */

#define pr_fmt(fmt) "mock: " fmt

#include <linux/bvec.h>
#include <linux/debugfs.h>
#include <linux/inetdevice.h>
#include <linux/module.h>
#include <linux/rtnetlink.h>
#include <linux/slab.h>
#include <linux/timekeeping.h>
#include <linux/uaccess.h>

#include "../../bindings/imitation.h"
#include "shim.h"

#define MAX_ADDRESSES	8
#define MAX_PAGES	(SZ_1M / PAGE_SIZE + 1)
#define O2IB_NID(net, address) (5ULL << 48 | (u64)(net) << 32 | (address))

enum { LNET_PUT = 1, LNET_GET, LNET_REPLY };

/* LNet's header, as far as the driver and this mock read it. */
struct header {
	u8 nids_and_pids[24];
	__le32 type;
	__le32 payload_length;
	u8 unused[32];
	__le32 sink_length;
	u8 padding[4];
};

static_assert(sizeof(struct header) == O2IB_LNET_HEADER_SIZE);

struct lnet_inetdev {
	char label[IFNAMSIZ];
	u32 ipv4;
};

struct lnet_ni {
	struct o2ib_lnet_config config;
	char name[IFNAMSIZ];
	void *data;
	bool listed;
	bool fatal;
};

struct lnet_msg {
	const char *what;
	bool is_sink;
	/* Each page only stands for another, which its private field points to. */
	bool is_gpu;
	bool is_p2p;
	/* The GET whose sink a reply fills. It goes with the reply. */
	struct lnet_msg *get;
	bool has_reply;
	struct o2ib_lnet_pages pages;
	struct bio_vec vecs[MAX_PAGES];
};

/* What LNet's hook for GPU memory does. */
enum { GPU_DRIVER_FAILS, GPU_DRIVER_IS_ABSENT, GPU_DRIVER_MAPS };

/* How the next messages are sent and received. */
static struct policy {
	unsigned int offset;
	unsigned int cut;
	unsigned int routed;
	unsigned int gpu;
	unsigned int large_nid;
	unsigned int no_reply;
	unsigned int no_match;
	unsigned int refuse;
	unsigned int late;
	unsigned int short_pages;
	unsigned int gpu_driver;
	unsigned int p2p;
	unsigned int adjacent;
} policy;

/* A request that is received late. */
struct request {
	struct header header;
	u64 from;
	void *private;
	bool rdma;
};

static const struct o2ib_lnet_ops *ops;
static void *ops_context;
static struct dentry *control;
static struct lnet_ni the_ni;
static struct request *held;
static atomic_t messages;
static DEFINE_MUTEX(command_lock);

static u8 *byte_at(struct lnet_msg *msg, size_t at)
{
	struct page *page;

	at += msg->pages.offset;
	page = msg->vecs[at / PAGE_SIZE].bv_page;
	return (msg->is_gpu ? (void *)page_private(page) : page_address(page)) + at % PAGE_SIZE;
}

static u8 pattern(size_t at)
{
	return at % 251 + 1;
}

static struct page *new_page(struct lnet_msg *msg)
{
	gfp_t flags = GFP_NOIO | __GFP_NOFAIL | __GFP_ZERO;
	struct page *page;

	if (msg->is_p2p)
		return o2ib_imitated->alloc_p2p_page();
	page = alloc_page(flags);
	if (msg->is_gpu)
		set_page_private(page, get_zeroed_page(flags));
	return page;
}

static void release_page(struct lnet_msg *msg, struct page *page)
{
	if (msg->is_p2p) {
		o2ib_imitated->free_p2p_page(page);
		return;
	}
	if (msg->is_gpu)
		free_page(page_private(page));
	set_page_private(page, 0);
	__free_page(page);
}

static void free_msg(struct lnet_msg *msg)
{
	while (msg->pages.count)
		release_page(msg, msg->vecs[--msg->pages.count].bv_page);
	kvfree(msg);
	atomic_dec(&messages);
}

/* A source holds the pattern, and a sink zeros. */
static struct lnet_msg *new_msg(const char *what, size_t len, bool is_sink)
{
	struct lnet_msg *msg = kvzalloc(sizeof(*msg), GFP_NOIO | __GFP_NOFAIL);
	struct o2ib_lnet_pages *pages = &msg->pages;
	void *run = NULL;
	size_t at;

	atomic_inc(&messages);
	msg->what = what;
	msg->is_sink = is_sink;
	msg->is_gpu = policy.gpu;
	msg->is_p2p = IS_ENABLED(CONFIG_PCI_P2PDMA) && policy.p2p && !policy.gpu && o2ib_imitated;
	*pages = (struct o2ib_lnet_pages){
		msg->vecs, 0, policy.offset % PAGE_SIZE, min_t(size_t, len, SZ_1M)
	};
	if (policy.adjacent && pages->len)
		run = alloc_pages_exact(pages->offset + pages->len, GFP_NOIO | __GFP_ZERO);
	for (at = 0; at < pages->offset + pages->len; at += PAGE_SIZE)
		msg->vecs[pages->count++] = (struct bio_vec){
			.bv_page = run ? virt_to_page(run + at) : new_page(msg),
			.bv_len = PAGE_SIZE,
		};
	for (at = 0; at < pages->len && !is_sink; at++)
		*byte_at(msg, at) = pattern(at);
	return msg;
}

static void send(const char *what, u32 type, u64 to, u32 len)
{
	bool is_get = type == LNET_GET;
	struct header header = {
		.type = cpu_to_le32(type),
		.payload_length = cpu_to_le32(is_get ? 0 : len),
		.sink_length = cpu_to_le32(len),
	};
	struct o2ib_lnet_envelope envelope = {
		.to = to,
		.len = len,
		.large_nid = policy.large_nid,
		.is_get = is_get,
		.routed = policy.routed,
	};

	memcpy(envelope.header, &header, sizeof(header));
	ops->send(the_ni.data, new_msg(what, len, is_get), &envelope);
}

static void receive(const struct request *request)
{
	const struct header *header = &request->header;
	bool is_get = le32_to_cpu(header->type) == LNET_GET;
	u32 len = le32_to_cpu(is_get ? header->sink_length : header->payload_length);
	struct o2ib_lnet_pages nothing = {};
	struct lnet_msg *msg;

	len -= min(len, policy.cut);
	if (policy.no_match) {
		ops->recv(request->private, NULL, &nothing);
	} else if (!is_get) {
		msg = new_msg("received", len, true);
		ops->recv(request->private, msg, &msg->pages);
	} else if (request->rdma) {
		ops->recv(request->private, new_msg("served", len, false), &nothing);
	} else {
		ops->recv(request->private, NULL, &nothing);
		send("served", LNET_REPLY, request->from, len);
	}
}

/* The driver's calls */

unsigned int o2ib_lnet_timeout(void)
{
	return 7;
}

bool o2ib_lnet_cpt_has_cpu(int cpt, unsigned int cpu)
{
	return cpu % 2 == cpt;
}

void o2ib_lnet_ni_config(struct lnet_ni *ni, struct o2ib_lnet_config *config)
{
	*config = ni->config;
}

int o2ib_lnet_ni_addresses(struct lnet_ni *ni, struct lnet_inetdev **list)
{
	const struct in_ifaddr *address;
	struct net_device *dev;
	int count = 0;

	*list = kcalloc(MAX_ADDRESSES, sizeof(**list), GFP_KERNEL);
	if (!*list)
		return -ENOMEM;

	rtnl_lock();
	for_each_netdev(&init_net, dev) {
		if (!(dev->flags & IFF_UP) || !__in_dev_get_rtnl(dev))
			continue;
		in_dev_for_each_ifa_rtnl(address, __in_dev_get_rtnl(dev)) {
			if (count == MAX_ADDRESSES)
				break;
			strscpy((*list)[count].label, address->ifa_label, IFNAMSIZ);
			(*list)[count++].ipv4 = ntohl(address->ifa_local);
		}
	}
	rtnl_unlock();
	return count;
}

void o2ib_lnet_address_at(const struct lnet_inetdev *list, int index,
			  struct o2ib_lnet_address *address)
{
	*address = (struct o2ib_lnet_address){ list[index].label, list[index].ipv4 };
}

int o2ib_lnet_ni_bind(struct lnet_ni *ni, const struct o2ib_lnet_address *address)
{
	__be32 ip = htonl(address->ipv4);

	pr_info("bind %s %pI4\n", address->label, &ip);
	return 0;
}

void o2ib_lnet_ni_set_tunables(struct lnet_ni *ni, const struct o2ib_lnet_ni_tunables *tunables,
			       const struct o2ib_lnet_net_tunables *net)
{
	ni->config.ni = *tunables;
	ni->config.net = *net;
}

/* In descending order, so that a partition's number is not its index. */
int o2ib_lnet_ni_cpt_at(struct lnet_ni *ni, unsigned int index)
{
	return index < 2 ? 1 - index : -1;
}

int o2ib_lnet_ni_cpt_of(struct lnet_ni *ni, u64 peer)
{
	return peer % 2;
}

u16 o2ib_lnet_ni_conns_per_peer(struct lnet_ni *ni)
{
	return READ_ONCE(ni->config.ni.conns_per_peer);
}

bool o2ib_lnet_ni_is_listed(struct lnet_ni *ni)
{
	return READ_ONCE(ni->listed);
}

bool o2ib_lnet_ni_set_fatal(struct lnet_ni *ni, bool fatal)
{
	bool old = ni->fatal;

	ni->fatal = fatal;
	return old;
}

void o2ib_lnet_ni_announce(struct lnet_ni *ni)
{
	pr_info("announce fatal=%d\n", ni->fatal);
}

void o2ib_lnet_ni_peer_down(struct lnet_ni *ni, u64 peer, s64 last_alive)
{
	pr_info("peer_down host=%llu was_alive=%d\n", peer & 0xff,
		last_alive > 0 && last_alive <= ktime_get_seconds() + 1);
}

int o2ib_lnet_ni_parse(struct lnet_ni *ni, const u8 *header, u64 from, void *private, bool rdma)
{
	struct request request = { .from = from, .private = private, .rdma = rdma };

	memcpy(&request.header, header, sizeof(request.header));
	if (policy.late)
		WARN_ON(xchg(&held, kmemdup(&request, sizeof(request), GFP_NOIO | __GFP_NOFAIL)));
	pr_info("parse type=%u host=%llu rdma=%d\n", le32_to_cpu(request.header.type), from & 0xff,
		rdma);
	if (policy.refuse)
		return -EPROTO;
	if (!policy.late)
		receive(&request);
	return 0;
}

bool o2ib_lnet_msg_is_gpu(struct lnet_msg *msg)
{
	return msg->is_gpu;
}

void o2ib_lnet_msg_payload(struct lnet_msg *msg, struct o2ib_lnet_pages *pages)
{
	*pages = msg->pages;
	pages->count -= min_t(size_t, pages->count, policy.short_pages);
}

void o2ib_lnet_msg_sink(struct lnet_msg *msg, struct o2ib_lnet_pages *pages)
{
	*pages = msg->pages;
}

struct lnet_msg *o2ib_lnet_msg_create_reply(struct lnet_ni *ni, struct lnet_msg *get)
{
	struct lnet_msg *reply;

	if (policy.no_reply)
		return NULL;

	reply = new_msg("reply", 0, true);
	reply->get = get;
	get->has_reply = true;
	return reply;
}

void o2ib_lnet_msg_set_reply_len(struct lnet_ni *ni, struct lnet_msg *reply, unsigned int len)
{
	WARN_ON(len > reply->get->pages.len);
	reply->pages.len = len;
}

void o2ib_lnet_msg_finalize(struct lnet_msg *msg, int status, unsigned int health)
{
	struct lnet_msg *memory = msg->get ?: msg;
	size_t intact = 0;

	while (msg->is_sink && intact < memory->pages.len &&
	       *byte_at(memory, intact) == pattern(intact))
		intact++;
	pr_info("%s status=%d health=%u len=%zu intact=%zu\n", msg->what, status, health,
		msg->pages.len, intact);

	/* A GET is finalized before its reply. */
	if (msg->has_reply) {
		msg->has_reply = false;
		return;
	}
	if (msg->get && !WARN_ON(msg->get->has_reply))
		free_msg(msg->get);
	free_msg(msg);
}

unsigned int o2ib_lnet_gpu_priority(void *dev, unsigned int gpu)
{
	return dev ? gpu : UINT_MAX;
}

int o2ib_lnet_gpu_map(void *dev, void *list, int nents, int direction)
{
	struct scatterlist *sg;
	void *bytes;
	int index;

	if (policy.gpu_driver != GPU_DRIVER_MAPS || !o2ib_imitated)
		return policy.gpu_driver == GPU_DRIVER_IS_ABSENT ? 0 : -EIO;

	for_each_sg((struct scatterlist *)list, sg, nents, index) {
		bytes = (void *)page_private(sg_page(sg)) + sg->offset;
		sg_dma_address(sg) = o2ib_imitated->ib_dma_map_single(NULL, bytes, sg->length,
								      direction);
		sg_dma_len(sg) = sg->length;
		WARN_ON(o2ib_imitated->ib_dma_mapping_error(NULL, sg_dma_address(sg)));
	}
	return nents;
}

void o2ib_lnet_gpu_unmap(void *dev, void *list, int nents, int direction)
{
	struct scatterlist *sg;
	int index;

	if (WARN_ON(policy.gpu_driver != GPU_DRIVER_MAPS || !o2ib_imitated))
		return;
	for_each_sg((struct scatterlist *)list, sg, nents, index)
		o2ib_imitated->ib_dma_unmap_single(NULL, sg_dma_address(sg), sg->length, direction);
}

/* The test's commands */

static void reset_config(void)
{
	the_ni.config = (struct o2ib_lnet_config){
		.net_ns = &init_net,
		.name = the_ni.name,
		.net = { -1, -1, -1, -1 },
	};
}

/* A name of "-" and a host of 0 stand for none. */
static int start(const char *name, unsigned int net, unsigned int host)
{
	int err;

	strscpy(the_ni.name, strcmp(name, "-") ? name : "", IFNAMSIZ);
	the_ni.config.nid = O2IB_NID(net, host ? 0xc0000200 + host : 0);
	the_ni.config.large_nid = policy.large_nid;
	err = ops->startup(ops_context, &the_ni, &the_ni.data);
	if (err)
		return err;

	__module_get(THIS_MODULE);
	WRITE_ONCE(the_ni.listed, true);
	return 0;
}

static void receive_held(void)
{
	struct request *request = xchg(&held, NULL);

	if (request)
		receive(request);
	kfree(request);
}

static int stop(void)
{
	WRITE_ONCE(the_ni.listed, false);
	receive_held();
	ops->shutdown(the_ni.data);
	the_ni.data = NULL;
	reset_config();
	module_put(THIS_MODULE);
	return WARN_ON(atomic_read(&messages)) ? -EBUSY : 0;
}

static int set_tunable(unsigned int key, s64 value)
{
	struct o2ib_lnet_config *config = &the_ni.config;

	if (!config->has_tunables && !the_ni.data)
		ops->defaults(&config->ni, &config->net);
	config->has_tunables = true;
	return ops->set(&config->ni, key, value);
}

static void show_tunables(bool backup)
{
	const struct o2ib_lnet_net_tunables *net = &the_ni.config.net;
	char line[160] = "";
	unsigned int key;
	size_t len = 0;
	s64 value;

	for (key = 1; key <= O2IB_LNET_KEY_TOS + 1; key++)
		if (ops->get(&the_ni.config.ni, key, backup, &value))
			len += scnprintf(line + len, sizeof(line) - len, " %u=%lld", key, value);
	pr_info("tunables%s net=%d,%d,%d,%d timeout=%u\n", line, net->peer_timeout,
		net->peer_credits, net->peer_buffer_credits, net->credits, ops->timeout());
}

static int run_ctl(unsigned int command, u64 nid, unsigned int index)
{
	struct o2ib_lnet_query query = { nid, index };
	int err = ops->ctl(the_ni.data, command, &query);

	pr_info("ctl status=%d host=%llu count=%u mtu=%u\n", err, query.nid & 0xff, query.count,
		query.mtu);
	return err;
}

static int set_policy(const char *name, unsigned int value)
{
	static const char * const names[] = {
		"offset", "cut", "routed", "gpu", "large_nid", "no_reply", "no_match", "refuse",
		"late", "short_pages", "gpu_driver", "p2p", "adjacent",
	};
	int index = match_string(names, ARRAY_SIZE(names), name);

	static_assert(sizeof(policy) == ARRAY_SIZE(names) * sizeof(value));
	if (index >= 0)
		((unsigned int *)&policy)[index] = value;
	return min(index, 0);
}

/* Peers are named by the last byte of their address in 192.0.2.0/24, and 0 is any. */
static u64 peer_nid(unsigned int host)
{
	return host ? (the_ni.config.nid & ~(u64)U32_MAX) | (0xc0000200 + host) : U64_MAX;
}

static int run(const char *line)
{
	unsigned int a, b, c;
	char word[IFNAMSIZ];
	s64 value;

	if (sscanf(line, "policy %15s %u", word, &a) == 2)
		return set_policy(word, a);
	if (sscanf(line, "set %u %lld", &a, &value) == 2)
		return set_tunable(a, value);
	if (sscanf(line, "credits %d %d", &the_ni.config.net.credits,
		   &the_ni.config.net.peer_credits) == 2)
		return 0;
	if (sscanf(line, "start %15s %u %u", word, &a, &b) == 3)
		return the_ni.data ? -EEXIST : start(word, a, b);
	if (!the_ni.data)
		return -ENODEV;

	if (sysfs_streq(line, "stop"))
		return stop();
	if (sscanf(line, "ctl %u %u %u", &a, &b, &c) == 3)
		return run_ctl(a, peer_nid(b), c);

	if (sscanf(line, "put %u %u", &a, &b) == 2)
		send("put", LNET_PUT, peer_nid(a), b);
	else if (sscanf(line, "get %u %u", &a, &b) == 2)
		send("get", LNET_GET, peer_nid(a), b);
	else if (sysfs_streq(line, "show") || sysfs_streq(line, "backup"))
		show_tunables(*line == 'b');
	else if (sysfs_streq(line, "list") || sysfs_streq(line, "unlist"))
		WRITE_ONCE(the_ni.listed, *line == 'l');
	else if (sysfs_streq(line, "receive"))
		receive_held();
	else if (sysfs_streq(line, "priority"))
		pr_info("priority %u\n", ops->gpu_priority(the_ni.data, 0));
	else
		return -EINVAL;
	return 0;
}

static ssize_t control_write(struct file *file, const char __user *text, size_t len, loff_t *at)
{
	char line[64] = "";
	int err;

	if (len >= sizeof(line))
		return -EINVAL;
	if (copy_from_user(line, text, len))
		return -EFAULT;

	mutex_lock(&command_lock);
	err = run(line);
	mutex_unlock(&command_lock);
	return err ?: len;
}

static const struct file_operations control_ops = {
	.owner = THIS_MODULE,
	.write = control_write,
};

int o2ib_lnet_register(const struct o2ib_lnet_ops *new_ops, void *context)
{
	ops = new_ops;
	ops_context = context;
	reset_config();
	control = debugfs_create_file("ko2iblnd-mock", 0200, NULL, NULL, &control_ops);
	return PTR_ERR_OR_ZERO(control);
}

void o2ib_lnet_unregister(void)
{
	debugfs_remove(control);
}
