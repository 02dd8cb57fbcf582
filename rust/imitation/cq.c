// SPDX-License-Identifier: GPL-2.0
/*
 * Completion queues: their handlers are called where the provider calls them,
 * and one that has failed yields nothing more.
 */

#include <linux/slab.h>

#include "adapter.h"

static LIST_HEAD(cqs);

static void notify(struct cq *cq)
{
	cq->handler(cq->real, cq->context);
}

static void in_hard_irq(struct irq_work *irq)
{
	notify(container_of(irq, struct cq, irq));
}

static void in_tasklet(struct tasklet_struct *tasklet)
{
	notify(container_of(tasklet, struct cq, tasklet));
}

static void in_bound_work(struct work_struct *work)
{
	local_bh_disable();
	notify(container_of(work, struct cq, work));
	local_bh_enable();
}

static void rxe_has_completions(struct ib_cq *real, void *context)
{
	struct cq *cq = context;
	unsigned long flags;

	spin_lock_irqsave(&adapter_lock, flags);
	if (cq->is_dead)
		goto unlock;

	switch (profile->context) {
	case AS_RXE:
		notify(cq);
		break;
	case HARD_IRQ:
		irq_work_queue(&cq->irq);
		break;
	case SOFTIRQ:
		tasklet_schedule(&cq->tasklet);
		break;
	case BOUND_WORK:
		schedule_work_on(cq->cpu, &cq->work);
		break;
	}
unlock:
	spin_unlock_irqrestore(&adapter_lock, flags);
}

static void rxe_has_event(struct ib_event *event, void *context)
{
	BREACH(event->event == IB_EVENT_CQ_ERR, "a completion queue has overflowed");
}

static struct ib_cq *create_cq(struct ib_device *dev, ib_comp_handler handler,
			       void (*event)(struct ib_event *, void *), void *context,
			       const struct ib_cq_init_attr *attr)
{
	struct ib_cq_init_attr real_attr = *attr;
	struct ib_cq *real;
	struct cq *cq;

	if (READ_ONCE(device_has_failed))
		return ERR_PTR(-EIO);
	cq = kzalloc_obj(*cq, GFP_KERNEL);
	if (!cq)
		return ERR_PTR(-ENOMEM);

	cq->handler = handler;
	cq->event = event;
	cq->context = context;
	cq->cpu = cpumask_local_spread(attr->comp_vector, NUMA_NO_NODE);
	init_irq_work(&cq->irq, in_hard_irq);
	tasklet_setup(&cq->tasklet, in_tasklet);
	INIT_WORK(&cq->work, in_bound_work);

	/* The requests that send.c adds are flushed too. */
	real_attr.cqe = max_t(u32, attr->cqe, min_t(u32, 2 * attr->cqe + 1, dev->attrs.max_cqe));
	real = ib_create_cq(dev, rxe_has_completions, rxe_has_event, cq, &real_attr);
	if (IS_ERR(real)) {
		kfree(cq);
		return real;
	}

	cq->real = real;
	spin_lock_irq(&adapter_lock);
	list_add_tail(&cq->link, &cqs);
	spin_unlock_irq(&adapter_lock);
	return real;
}

static void destroy_cq(struct ib_cq *real)
{
	struct cq *cq = real->cq_context;

	spin_lock_irq(&adapter_lock);
	cq->is_dead = true;
	list_del(&cq->link);
	spin_unlock_irq(&adapter_lock);

	irq_work_sync(&cq->irq);
	tasklet_kill(&cq->tasklet);
	cancel_work_sync(&cq->work);
	ib_destroy_cq(real);
	kfree(cq);
}

/* Returns whether the user sees this completion. */
static bool translate(struct ib_cq *real, struct ib_wc *wc)
{
	if (is_send(wc))
		return complete_send(wc);

	dma_received(wc->wr_id);
	if (wc->status == IB_WC_SUCCESS && wc->wc_flags & IB_WC_WITH_INVALIDATE)
		mr_invalidated(real->device, wc->ex.invalidate_rkey);
	return true;
}

static int poll_cq(struct ib_cq *real, int room, struct ib_wc *wcs)
{
	struct cq *cq = real->cq_context;
	int count = 0, polled, index;
	unsigned long flags;
	struct ib_wc *batch;

	WRITE_ONCE(cq->poller, current_work());
	while (count < room && !READ_ONCE(cq->is_dead)) {
		batch = wcs + count;
		polled = ib_poll_cq(real, room - count, batch);
		if (polled <= 0)
			break;

		spin_lock_irqsave(&adapter_lock, flags);
		for (index = 0; index < polled; index++)
			if (translate(real, &batch[index]))
				wcs[count++] = batch[index];
		spin_unlock_irqrestore(&adapter_lock, flags);
	}
	return count;
}

static int req_notify_cq(struct ib_cq *real, enum ib_cq_notify_flags flags)
{
	struct cq *cq = real->cq_context;

	return READ_ONCE(cq->is_dead) ? 0 : ib_req_notify_cq(real, flags);
}

/* Kills every queue silently, or else the oldest live one with the event of mlx5_ib_cq_event(). */
int fail_cqs(bool all)
{
	struct ib_event event = { .event = IB_EVENT_CQ_ERR };
	int err = -ENOENT;
	struct cq *cq;

	spin_lock_irq(&adapter_lock);
	list_for_each_entry(cq, &cqs, link) {
		if (cq->is_dead)
			continue;
		WRITE_ONCE(cq->is_dead, true);
		err = 0;
		if (all)
			continue;

		event.device = cq->real->device;
		event.element.cq = cq->real;
		if (cq->event)
			cq->event(&event, cq->context);
		break;
	}
	spin_unlock_irq(&adapter_lock);
	return err;
}

/* Whether the caller is a work item that polls some queue. */
bool is_poller(void)
{
	struct work_struct *work = current_work();
	bool found = false;
	struct cq *cq;

	spin_lock_irq(&adapter_lock);
	list_for_each_entry(cq, &cqs, link)
		found |= work && READ_ONCE(cq->poller) == work;
	spin_unlock_irq(&adapter_lock);
	return found;
}

void cq_provide(struct o2ib_imitation *verbs)
{
	verbs->ib_create_cq = create_cq;
	verbs->ib_destroy_cq = destroy_cq;
	verbs->ib_poll_cq = poll_cq;
	verbs->ib_req_notify_cq = req_notify_cq;
}
