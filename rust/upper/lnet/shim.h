/* SPDX-License-Identifier: GPL-2.0 */
/*
 * LNet as Rust sees it. Nothing of Lustre's is included here, so the bindings
 * are the same for every release. NIDs are in their 64-bit form, and addresses
 * are in host order.
 */

#ifndef KO2IBLND_LNET_SHIM_H
#define KO2IBLND_LNET_SHIM_H

#include <linux/types.h>

struct bio_vec;
struct lnet_inetdev;
struct lnet_msg;
struct lnet_ni;

#define O2IB_LNET_HEADER_SIZE 72

/* The tunables of an interface, by netlink attribute number. */
enum o2ib_lnet_key {
	O2IB_LNET_KEY_PEERCREDITS_HIW = 1,
	O2IB_LNET_KEY_CONCURRENT_SENDS,
	O2IB_LNET_KEY_MAP_ON_DEMAND,
	O2IB_LNET_KEY_FMR_POOL_SIZE,
	O2IB_LNET_KEY_FMR_FLUSH_TRIGGER,
	O2IB_LNET_KEY_FMR_CACHE,
	O2IB_LNET_KEY_NTX,
	O2IB_LNET_KEY_CONNS_PER_PEER,
	O2IB_LNET_KEY_TIMEOUT,
	O2IB_LNET_KEY_TOS,
};

struct o2ib_lnet_ni_tunables {
	u32 version;
	u32 peercredits_hiw;
	u32 concurrent_sends;
	u32 map_on_demand;
	u32 fmr_pool_size;
	u32 fmr_flush_trigger;
	u32 fmr_cache;
	u16 ntx;
	u16 conns_per_peer;
	u32 timeout;
	s16 tos;
};

/* The tunables that the interfaces of a net share. -1 asks for the default. */
struct o2ib_lnet_net_tunables {
	s32 peer_timeout;
	s32 peer_credits;
	s32 peer_buffer_credits;
	s32 credits;
};

/* What the administrator asked of an interface. */
struct o2ib_lnet_config {
	void *net_ns;
	const char *name;	/* may be NULL or empty */
	u64 nid;		/* its address is 0 if none was given */
	bool large_nid;
	bool has_tunables;
	struct o2ib_lnet_ni_tunables ni;
	struct o2ib_lnet_net_tunables net;
};

struct o2ib_lnet_address {
	const char *label;
	u32 ipv4;
	int cpt;
};

struct o2ib_lnet_pages {
	const struct bio_vec *vecs;
	size_t count;
	size_t offset;
	size_t len;
};

struct o2ib_lnet_envelope {
	u8 header[O2IB_LNET_HEADER_SIZE];
	u64 to;
	u32 len;		/* of the payload, or of a GET's sink */
	bool large_nid;		/* then header and to mean nothing */
	bool is_get;
	bool routed;
};

enum o2ib_lnet_command {
	O2IB_LNET_GET_PEER,
	O2IB_LNET_GET_CONN,
	O2IB_LNET_CLOSE_CONN,
	O2IB_LNET_DEL_PEER,
};

struct o2ib_lnet_query {
	u64 nid;
	u32 count;
	u32 mtu;
};

/* @data is what startup() stored. */
struct o2ib_lnet_ops {
	int (*startup)(void *context, struct lnet_ni *ni, void **data);
	void (*shutdown)(void *data);
	int (*ctl)(void *data, unsigned int command, struct o2ib_lnet_query *query);
	void (*send)(void *data, struct lnet_msg *msg, const struct o2ib_lnet_envelope *envelope);
	void (*recv)(void *private, struct lnet_msg *msg, const struct o2ib_lnet_pages *wanted);
	unsigned int (*gpu_priority)(void *data, unsigned int gpu);
	unsigned int (*timeout)(void);
	void (*defaults)(struct o2ib_lnet_ni_tunables *ni, struct o2ib_lnet_net_tunables *net);
	bool (*get)(const struct o2ib_lnet_ni_tunables *ni, unsigned int key, bool backup,
		    s64 *value);
	int (*set)(struct o2ib_lnet_ni_tunables *ni, unsigned int key, s64 value);
};

int o2ib_lnet_register(const struct o2ib_lnet_ops *ops, void *context);
void o2ib_lnet_unregister(void);
unsigned int o2ib_lnet_timeout(void);
bool o2ib_lnet_cpt_has_cpu(int cpt, unsigned int cpu);

/* Only while the interface starts. */
void o2ib_lnet_ni_config(struct lnet_ni *ni, struct o2ib_lnet_config *config);
int o2ib_lnet_ni_addresses(struct lnet_ni *ni, struct lnet_inetdev **list);
void o2ib_lnet_address_at(const struct lnet_inetdev *list, int index,
			  struct o2ib_lnet_address *address);
int o2ib_lnet_ni_bind(struct lnet_ni *ni, const struct o2ib_lnet_address *address);
void o2ib_lnet_ni_set_tunables(struct lnet_ni *ni, const struct o2ib_lnet_ni_tunables *tunables,
			       const struct o2ib_lnet_net_tunables *net);

int o2ib_lnet_ni_cpt_at(struct lnet_ni *ni, unsigned int index);
int o2ib_lnet_ni_cpt_of(struct lnet_ni *ni, u64 peer);
u16 o2ib_lnet_ni_conns_per_peer(struct lnet_ni *ni);
bool o2ib_lnet_ni_is_listed(struct lnet_ni *ni);
bool o2ib_lnet_ni_set_fatal(struct lnet_ni *ni, bool fatal);
void o2ib_lnet_ni_announce(struct lnet_ni *ni);
void o2ib_lnet_ni_peer_down(struct lnet_ni *ni, u64 peer, s64 last_alive);
int o2ib_lnet_ni_parse(struct lnet_ni *ni, const u8 *header, u64 from, void *private, bool rdma);

bool o2ib_lnet_msg_is_gpu(struct lnet_msg *msg);
void o2ib_lnet_msg_payload(struct lnet_msg *msg, struct o2ib_lnet_pages *pages);
void o2ib_lnet_msg_sink(struct lnet_msg *msg, struct o2ib_lnet_pages *pages);
struct lnet_msg *o2ib_lnet_msg_create_reply(struct lnet_ni *ni, struct lnet_msg *get);
void o2ib_lnet_msg_set_reply_len(struct lnet_ni *ni, struct lnet_msg *reply, unsigned int len);
void o2ib_lnet_msg_finalize(struct lnet_msg *msg, int status, unsigned int health);

/* @dev is a struct device, and @sg a struct scatterlist. */
unsigned int o2ib_lnet_gpu_priority(void *dev, unsigned int gpu);
int o2ib_lnet_gpu_map(void *dev, void *sg, int nents, int direction);
void o2ib_lnet_gpu_unmap(void *dev, void *sg, int nents, int direction);

#endif
