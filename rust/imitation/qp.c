// SPDX-License-Identifier: GPL-2.0
/*
 * Queue pairs and shared receive queues: what is granted, receives and events.
 */

#include <linux/module.h>
#include <linux/slab.h>

#include "adapter.h"

/* Long enough for rxe to finish with a packet that it had begun. */
#define LAST_WQE_DELAY_MS 10

static bool lose_last_wqe;
module_param(lose_last_wqe, bool, 0644);
MODULE_PARM_DESC(lose_last_wqe, "raise no LAST_WQE_REACHED, whatever the profile");

static LIST_HEAD(srqs);

/* Posts on @srq if there is one, and otherwise on @qp. */
static int post_receives(struct ib_srq *srq, struct ib_qp *qp, struct holder *holder,
			 const struct ib_recv_wr *wr, const struct ib_recv_wr **bad)
{
	const struct ib_recv_wr *refused;
	struct ib_recv_wr copy;
	struct ib_sge sge;
	unsigned long flags;
	int err;

	for (; wr; wr = wr->next) {
		*bad = wr;
		if (BREACH(wr->num_sge != 1, "a receive has %d entries", wr->num_sge))
			return -EINVAL;
		if (READ_ONCE(device_has_failed))
			return -EIO;

		sge = *wr->sg_list;
		err = dma_claim_receive(sge.addr, sge.length, holder, wr->wr_id);
		if (err)
			return err;

		copy = (struct ib_recv_wr){ .wr_id = wr->wr_id, .sg_list = &sge, .num_sge = 1 };
		if (dma_resolve(sge.addr, sge.length, &sge.addr) < sge.length)
			err = -EINVAL;
		else if (srq)
			err = ib_post_srq_recv(srq, &copy, &refused);
		else
			err = ib_post_recv(qp, &copy, &refused);
		if (err) {
			spin_lock_irqsave(&adapter_lock, flags);
			dma_received(wr->wr_id);
			spin_unlock_irqrestore(&adapter_lock, flags);
			return err;
		}
	}
	return 0;
}

static void rxe_has_srq_event(struct ib_event *event, void *context)
{
	struct srq *srq = context;

	srq->event(event, srq->context);
}

static struct ib_srq *create_srq(struct ib_pd *pd, struct ib_srq_init_attr *attr)
{
	struct ib_srq_init_attr real_attr = *attr;
	struct ib_srq *real;
	struct srq *srq;

	if (READ_ONCE(device_has_failed))
		return ERR_PTR(-EIO);
	if (attr->attr.max_wr > profile->max_srq_wr)
		return ERR_PTR(-EINVAL);
	srq = kzalloc_obj(*srq, GFP_KERNEL);
	if (!srq)
		return ERR_PTR(-ENOMEM);

	srq->event = attr->event_handler;
	srq->context = attr->srq_context;
	real_attr.event_handler = rxe_has_srq_event;
	real_attr.srq_context = srq;
	real = ib_create_srq(pd, &real_attr);
	if (IS_ERR(real)) {
		kfree(srq);
		return real;
	}

	srq->real = real;
	spin_lock_irq(&adapter_lock);
	holder_add(&srq->holder);
	list_add_tail(&srq->link, &srqs);
	spin_unlock_irq(&adapter_lock);
	return real;
}

static void destroy_srq(struct ib_srq *real)
{
	struct srq *srq = real->srq_context;

	spin_lock_irq(&adapter_lock);
	holder_remove(&srq->holder);
	list_del(&srq->link);
	spin_unlock_irq(&adapter_lock);
	ib_destroy_srq(real);
	kfree(srq);
}

static int post_srq_recv(struct ib_srq *real, const struct ib_recv_wr *wr,
			 const struct ib_recv_wr **bad)
{
	struct srq *srq = real->srq_context;

	*bad = wr;
	return READ_ONCE(srq->is_dead) ? -EIO : post_receives(real, NULL, &srq->holder, wr, bad);
}

/* The oldest live queue takes no more buffers, and gets the event of mlx5_ib_srq_event(). */
int fail_srq(void)
{
	struct ib_event event = { .event = IB_EVENT_SRQ_ERR };
	int err = -ENOENT;
	struct srq *srq;

	spin_lock_irq(&adapter_lock);
	list_for_each_entry(srq, &srqs, link) {
		if (srq->is_dead)
			continue;
		WRITE_ONCE(srq->is_dead, true);
		event.device = srq->real->device;
		event.element.srq = srq->real;
		srq->event(&event, srq->context);
		err = 0;
		break;
	}
	spin_unlock_irq(&adapter_lock);
	return err;
}

/* Only some kernels' rxe raises LAST_WQE_REACHED, so that one is always the imitation's own. */
static void rxe_has_qp_event(struct ib_event *event, void *context)
{
	struct qp *qp = context;

	if (event->event != IB_EVENT_QP_LAST_WQE_REACHED)
		qp->event(event, qp->context);
}

static void raise_last_wqe(struct work_struct *work)
{
	struct qp *qp = container_of(to_delayed_work(work), struct qp, last_wqe);
	struct ib_event event = {
		.device = qp->real->device,
		.element.qp = qp->real,
		.event = IB_EVENT_QP_LAST_WQE_REACHED,
	};

	qp->event(&event, qp->context);
}

/* The most requests that send.c makes of one, counting those that take no slot. */
static u32 expansion(void)
{
	if (dma_merges())
		return SZ_1M / PAGE_SIZE / RXE_SGES + 2;
	return profile->local_ops_take_no_slot ? 4 : 2;
}

static int create_qp(struct rdma_cm_id *id, struct ib_pd *pd, struct ib_qp_init_attr *attr)
{
	struct ib_qp_init_attr real_attr = *attr;
	struct ib_qp_cap held = attr->cap;
	struct qp *qp;
	int err;

	if (READ_ONCE(device_has_failed))
		return -EIO;
	if (max(held.max_send_wr, held.max_recv_wr) > profile->max_qp_wr ||
	    held.max_send_sge > profile->max_send_sge)
		return -EINVAL;
	err = profile->grant(&attr->cap, &held);
	if (err)
		return err;
	qp = kvzalloc(struct_size(qp, slots, held.max_send_wr), GFP_KERNEL);
	if (!qp)
		return -ENOMEM;

	qp->event = attr->event_handler;
	qp->context = attr->qp_context;
	qp->held = held;
	qp->real_sges = dma_merges() ? RXE_SGES : min_t(u32, held.max_send_sge, RXE_SGES);
	INIT_DELAYED_WORK(&qp->last_wqe, raise_last_wqe);

	real_attr.event_handler = rxe_has_qp_event;
	real_attr.qp_context = qp;
	real_attr.cap.max_send_wr = held.max_send_wr * expansion();
	real_attr.cap.max_send_sge = qp->real_sges;
	real_attr.cap.max_inline_data = held.max_inline_data;
	err = rdma_create_qp(id, pd, &real_attr);
	if (err) {
		kvfree(qp);
		return err;
	}

	qp->real = id->qp;
	spin_lock_irq(&adapter_lock);
	holder_add(&qp->holder);
	spin_unlock_irq(&adapter_lock);
	return 0;
}

static int modify_qp(struct ib_qp *real, struct ib_qp_attr *attr, int mask)
{
	struct srq *srq = real->srq ? real->srq->srq_context : NULL;
	struct qp *qp = real->qp_context;
	int err = ib_modify_qp(real, attr, mask);

	if (err || !(mask & IB_QP_STATE) || attr->qp_state != IB_QPS_ERR || qp->is_flushed)
		return err;

	qp->is_flushed = true;
	if (srq && !READ_ONCE(srq->is_dead) && profile->raises_last_wqe && !lose_last_wqe)
		queue_delayed_work(event_queue, &qp->last_wqe, msecs_to_jiffies(LAST_WQE_DELAY_MS));
	return 0;
}

static int destroy_qp(struct ib_qp *real)
{
	struct qp *qp = real->qp_context;
	int err;

	cancel_delayed_work_sync(&qp->last_wqe);
	spin_lock_irq(&adapter_lock);
	holder_remove(&qp->holder);
	spin_unlock_irq(&adapter_lock);
	err = ib_destroy_qp(real);
	kvfree(qp);
	return err;
}

static int post_recv(struct ib_qp *real, const struct ib_recv_wr *wr, const struct ib_recv_wr **bad)
{
	struct qp *qp = real->qp_context;

	return post_receives(NULL, real, &qp->holder, wr, bad);
}

void qp_provide(struct o2ib_imitation *verbs)
{
	verbs->ib_create_srq = create_srq;
	verbs->ib_destroy_srq = destroy_srq;
	verbs->ib_post_srq_recv = post_srq_recv;
	verbs->rdma_create_qp = create_qp;
	verbs->ib_modify_qp = modify_qp;
	verbs->ib_destroy_qp = destroy_qp;
	verbs->ib_post_recv = post_recv;
}
