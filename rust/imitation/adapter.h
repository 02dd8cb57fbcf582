/* SPDX-License-Identifier: GPL-2.0 */
/*
 * An imitation of an adapter, on top of soft-RoCE. Documentation/adapters.md
 * says what it can and cannot show.
 */

#ifndef O2IB_IMITATION_ADAPTER_H
#define O2IB_IMITATION_ADAPTER_H

#include <linux/hashtable.h>
#include <linux/interrupt.h>
#include <linux/irq_work.h>
#include <linux/slab.h>
#include <linux/spinlock.h>
#include <linux/workqueue.h>

#include "../bindings/imitation.h"

#ifndef kzalloc_obj
#define kzalloc_obj(object, flags) kzalloc(sizeof(object), flags)
#endif

/* The most entries that rxe gathers for one request. */
#define RXE_SGES 32

/* Reports that the user of the verbs has broken one of their rules. */
#define BREACH(condition, format, ...) WARN_ONCE(condition, "imitation: " format "\n", ##__VA_ARGS__)

enum context { AS_RXE, HARD_IRQ, SOFTIRQ, BOUND_WORK };
enum inline_sends { INLINE_WORKS, INLINE_IS_IGNORED, INLINE_IS_EMPTY };

struct profile {
	const char *name;
	enum rdma_driver_id driver_id;
	u32 max_qp_wr;
	u32 max_send_sge;
	u32 max_srq_wr;
	u32 mr_pages;
	/*
	 * Judges a request for a queue pair. It changes @cap to what the
	 * provider writes back, and @held to what the queue really takes.
	 */
	int (*grant)(struct ib_qp_cap *cap, struct ib_qp_cap *held);
	/* Where completion handlers are called. */
	enum context context;
	enum inline_sends inline_sends;
	bool raises_last_wqe;
	bool lacks_local_inv;
	/* Whether an unsignalled registration or invalidation takes no slot. */
	bool local_ops_take_no_slot;
	/* Whether DMA addresses are the kernel's own. */
	bool virtual_dma;
};

/*
 * A queue or MR, as the user of DMA mappings. It claims one until some number,
 * and has let go when @done has reached that.
 */
struct holder {
	struct hlist_node link;
	u32 serial;
	u64 done;
};

struct cq {
	struct list_head link;
	struct ib_cq *real;
	ib_comp_handler handler;
	void (*event)(struct ib_event *event, void *context);
	void *context;
	int cpu;
	bool is_dead;
	/* The work item that last polled it, if one did. */
	struct work_struct *poller;
	struct irq_work irq;
	struct tasklet_struct tasklet;
	struct work_struct work;
};

struct srq {
	struct holder holder;
	struct list_head link;
	struct ib_srq *real;
	void (*event)(struct ib_event *event, void *context);
	void *context;
	bool is_dead;
};

struct slot {
	u64 wr_id;
	bool invalidates;
	u32 key;
};

struct qp {
	/* Its @done counts the send requests that are known to have completed. */
	struct holder holder;
	struct ib_qp *real;
	void (*event)(struct ib_event *event, void *context);
	void *context;
	struct ib_qp_cap held;
	u32 real_sges;
	u64 posted;
	/* The error of a request that the user does not see, for the next one that it does. */
	enum ib_wc_status hidden_error;
	bool is_flushed;
	struct delayed_work last_wqe;
	struct ib_sge sges[RXE_SGES];
	struct slot slots[];
};

/* main.c */
extern const struct profile *profile;
extern struct workqueue_struct *event_queue;
/* Guards every table and list, and the counts of the holders. */
extern spinlock_t adapter_lock;
extern bool device_has_failed;

/* profiles.c */
const struct profile *find_profile(const char *name);
void adjust_attrs(struct ib_device_attr *attrs);

/* cq.c */
void cq_provide(struct o2ib_imitation *verbs);
int fail_cqs(bool all);
bool is_poller(void);

/* qp.c */
void qp_provide(struct o2ib_imitation *verbs);
int fail_srq(void);

/* send.c */
void send_provide(struct o2ib_imitation *verbs);
bool is_send(const struct ib_wc *wc);
bool complete_send(struct ib_wc *wc);

/* mr.c */
void mr_provide(struct o2ib_imitation *verbs);
u32 mr_register(struct ib_mr *real, u32 key);
void mr_invalidated(struct ib_device *dev, u32 key);

/* dma.c */
int dma_start(struct o2ib_imitation *verbs);
void dma_stop(void);
bool dma_merges(void);
void holder_add(struct holder *holder);
void holder_remove(struct holder *holder);
struct holder *holder_find(u32 serial);
int dma_claim(u64 addr, u32 len, enum dma_data_direction dir, struct holder *holder, u64 until);
int dma_claim_receive(u64 addr, u32 len, struct holder *holder, u64 wr_id);
void dma_received(u64 wr_id);
u32 dma_resolve(u64 addr, u32 len, u64 *virt);

#endif
