// SPDX-License-Identifier: GPL-2.0
/*
 * Send queues. Each request is checked against what was granted, mishandled as
 * the provider would, and given to rxe with kernel addresses.
 *
 * One request may become several. All but the last are hidden: the user never
 * sees them complete. The user must not post on one queue from two threads.
 */

#include <linux/module.h>

#include "adapter.h"

/* The id that rxe gets has these bits, the queue's serial and the request's number. */
#define ID_SEND		BIT_ULL(63)
#define ID_HIDDEN	BIT_ULL(62)

#define COUNTER(name, description)		\
	static unsigned int name;		\
	module_param(name, uint, 0644);		\
	MODULE_PARM_DESC(name, description)

/* These are not exact if several CPUs post at once. */
COUNTER(inline_sends, "counts the sends that were posted inline");
COUNTER(invalidating_sends, "counts the sends with an invalidation");
COUNTER(unsignalled, "counts the requests that asked for no completion");
COUNTER(most_sges, "the most entries that a request had");
COUNTER(longest_write, "the most bytes that an RDMA write had");

union any_wr {
	struct ib_send_wr send;
	struct ib_rdma_wr rdma;
	struct ib_atomic_wr atomic;
	struct ib_reg_wr reg;
};

static bool is_write(const struct ib_send_wr *wr)
{
	return wr->opcode == IB_WR_RDMA_WRITE || wr->opcode == IB_WR_RDMA_WRITE_WITH_IMM;
}

static bool is_atomic(const struct ib_send_wr *wr)
{
	return wr->opcode == IB_WR_ATOMIC_CMP_AND_SWP || wr->opcode == IB_WR_ATOMIC_FETCH_AND_ADD;
}

static bool takes_slot(const struct ib_send_wr *wr)
{
	bool is_local = wr->opcode == IB_WR_REG_MR || wr->opcode == IB_WR_LOCAL_INV;

	return !is_local || !profile->local_ops_take_no_slot || wr->send_flags & IB_SEND_SIGNALED;
}

static int give_to_rxe(struct qp *qp, struct ib_send_wr *wr, bool is_hidden)
{
	const struct ib_send_wr *bad;

	wr->next = NULL;
	wr->wr_id = ID_SEND | (u64)qp->holder.serial << 32 | (u32)qp->posted;
	if (is_hidden) {
		wr->wr_id |= ID_HIDDEN;
		wr->send_flags &= ~IB_SEND_SIGNALED;
	}
	return ib_post_send(qp->real, wr, &bad);
}

/* Posts what has been gathered as a write of its own, and makes @write go on after it. */
static int split_off(struct qp *qp, struct ib_rdma_wr *write)
{
	struct ib_rdma_wr part = *write;

	part.wr.opcode = IB_WR_RDMA_WRITE;
	while (write->wr.num_sge)
		write->remote_addr += qp->sges[--write->wr.num_sge].length;
	return give_to_rxe(qp, &part.wr, true);
}

/* Adds the memory of @sge to the entries of @copy. */
static int gather(struct qp *qp, union any_wr *copy, struct ib_sge sge)
{
	enum dma_data_direction dir = is_atomic(&copy->send) ? DMA_FROM_DEVICE : DMA_TO_DEVICE;
	struct ib_sge *piece;
	int err;

	/* rvt_lkey_ok() takes key 0 for a kernel address. Any other bad key is for rxe to fail. */
	if (profile->virtual_dma && !sge.lkey)
		sge.lkey = qp->real->pd->local_dma_lkey;
	if (copy->send.send_flags & IB_SEND_INLINE || sge.lkey != qp->real->pd->local_dma_lkey) {
		if (copy->send.num_sge == qp->real_sges)
			return -EINVAL;
		qp->sges[copy->send.num_sge++] = sge;
		return 0;
	}

	err = dma_claim(sge.addr, sge.length, dir, &qp->holder, qp->posted + 1);
	while (!err && sge.length) {
		if (copy->send.num_sge == qp->real_sges) {
			err = is_write(&copy->send) ? split_off(qp, &copy->rdma) : -EINVAL;
			continue;
		}
		piece = &qp->sges[copy->send.num_sge++];
		piece->lkey = sge.lkey;
		piece->length = dma_resolve(sge.addr, sge.length, &piece->addr);
		sge.addr += piece->length;
		sge.length -= piece->length;
	}
	return err;
}

/*
 * A retransmission makes rxe run a registration again, which no adapter does.
 * An invalidation ahead of it keeps rxe from starting it until that is past.
 */
static int fence(struct qp *qp, const struct ib_reg_wr *reg)
{
	struct ib_send_wr wr = {
		.opcode = IB_WR_LOCAL_INV,
		.ex.invalidate_rkey = mr_register(reg->mr, reg->key),
	};

	return give_to_rxe(qp, &wr, true);
}

static int check(struct qp *qp, const struct ib_send_wr *wr)
{
	u32 bytes = 0;
	int index;

	for (index = 0; index < wr->num_sge; index++)
		bytes += wr->sg_list[index].length;
	inline_sends += !!(wr->send_flags & IB_SEND_INLINE);
	invalidating_sends += wr->opcode == IB_WR_SEND_WITH_INV;
	unsignalled += !(wr->send_flags & IB_SEND_SIGNALED);
	most_sges = max_t(u32, most_sges, wr->num_sge);
	longest_write = max(longest_write, is_write(wr) ? bytes : 0);

	if (READ_ONCE(device_has_failed))
		return -EIO;
	if (wr->opcode == IB_WR_LOCAL_INV && profile->lacks_local_inv)
		return -EINVAL;
	if (BREACH(wr->num_sge > qp->held.max_send_sge, "a request has %d entries, of %u granted",
		   wr->num_sge, qp->held.max_send_sge))
		return -EINVAL;
	if (BREACH(takes_slot(wr) &&
		   qp->posted - READ_ONCE(qp->holder.done) == qp->held.max_send_wr,
		   "a send queue of %u has overflowed", qp->held.max_send_wr))
		return -ENOMEM;
	if (BREACH(wr->send_flags & IB_SEND_INLINE && profile->inline_sends != INLINE_IS_IGNORED &&
		   bytes > qp->held.max_inline_data,
		   "an inline send has %u bytes, of %u granted", bytes, qp->held.max_inline_data))
		return -EINVAL;
	return 0;
}

static int post_one(struct qp *qp, const struct ib_send_wr *wr)
{
	bool is_inline = wr->send_flags & IB_SEND_INLINE;
	int sges = wr->num_sge, index;
	union any_wr copy;
	unsigned long flags;
	int err = 0;

	if (is_write(wr))
		copy.rdma = *rdma_wr(wr);
	else if (is_atomic(wr))
		copy.atomic = *atomic_wr(wr);
	else if (wr->opcode == IB_WR_REG_MR)
		copy.reg = *reg_wr(wr);
	else
		copy.send = *wr;

	copy.send.sg_list = qp->sges;
	copy.send.num_sge = 0;
	if (profile->inline_sends != INLINE_WORKS)
		copy.send.send_flags &= ~IB_SEND_INLINE;
	if (is_inline && profile->inline_sends == INLINE_IS_EMPTY)
		sges = 0;

	for (index = 0; index < sges && !err; index++)
		err = gather(qp, &copy, wr->sg_list[index]);
	if (!err && wr->opcode == IB_WR_REG_MR)
		err = fence(qp, reg_wr(wr));
	if (err)
		return err;

	if (!takes_slot(wr)) {
		if (wr->opcode == IB_WR_LOCAL_INV) {
			spin_lock_irqsave(&adapter_lock, flags);
			mr_invalidated(qp->real->device, wr->ex.invalidate_rkey);
			spin_unlock_irqrestore(&adapter_lock, flags);
		}
		return give_to_rxe(qp, &copy.send, true);
	}

	qp->slots[qp->posted % qp->held.max_send_wr] = (struct slot){
		.wr_id = wr->wr_id,
		.invalidates = wr->opcode == IB_WR_LOCAL_INV,
		.key = wr->ex.invalidate_rkey,
	};
	err = give_to_rxe(qp, &copy.send, false);
	qp->posted += !err;
	return err;
}

static int post_send(struct ib_qp *real, const struct ib_send_wr *wr, const struct ib_send_wr **bad)
{
	struct qp *qp = real->qp_context;
	int err = 0;

	for (; wr && !err; wr = wr->next) {
		*bad = wr;
		err = check(qp, wr) ?: post_one(qp, wr);
	}
	return err;
}

/* The user's own ids, which its receives keep, must not have the top bit. */
bool is_send(const struct ib_wc *wc)
{
	return wc->wr_id & ID_SEND;
}

/* Frees the slots up to that of @wc. Returns whether the user sees it. Needs adapter_lock. */
bool complete_send(struct ib_wc *wc)
{
	struct holder *holder = holder_find((wc->wr_id & ~(ID_SEND | ID_HIDDEN)) >> 32);
	u32 number = wc->wr_id;
	struct slot *slot;
	struct qp *qp;

	/* As in __mlx5_ib_cq_clean(), a destroyed queue pair's completions are gone. */
	if (!holder)
		return false;
	qp = container_of(holder, struct qp, holder);

	if (wc->wr_id & ID_HIDDEN) {
		if (wc->status != IB_WC_WR_FLUSH_ERR)
			qp->hidden_error = wc->status;
		return false;
	}
	if (wc->status != IB_WC_SUCCESS && qp->hidden_error) {
		wc->status = qp->hidden_error;
		qp->hidden_error = IB_WC_SUCCESS;
	}

	do {
		slot = &qp->slots[holder->done % qp->held.max_send_wr];
		if (slot->invalidates && wc->status == IB_WC_SUCCESS)
			mr_invalidated(qp->real->device, slot->key);
		wc->wr_id = slot->wr_id;
		WRITE_ONCE(holder->done, holder->done + 1);
	} while ((s32)(number - holder->done) >= 0);
	return true;
}

void send_provide(struct o2ib_imitation *verbs)
{
	verbs->ib_post_send = post_send;
}
