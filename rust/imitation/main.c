// SPDX-License-Identifier: GPL-2.0
/*
 * Loading the imitation, and raising the fatal events that a test asks for.
 */

#include <linux/module.h>
#include <linux/mutex.h>

#include "adapter.h"

struct o2ib_imitation o2ib_imitation;
EXPORT_SYMBOL_GPL(o2ib_imitation);

const struct profile *profile;
struct workqueue_struct *event_queue;
DEFINE_SPINLOCK(adapter_lock);
bool device_has_failed;

static char *adapter = "rxe";
module_param(adapter, charp, 0444);
MODULE_PARM_DESC(adapter, "the provider to imitate");

/* The device that events are raised on. */
static struct ib_device *first_device;
static DEFINE_MUTEX(first_device_lock);

static int add_device(struct ib_device *dev)
{
	mutex_lock(&first_device_lock);
	first_device = first_device ?: dev;
	mutex_unlock(&first_device_lock);
	return 0;
}

static void remove_device(struct ib_device *dev, void *data)
{
	mutex_lock(&first_device_lock);
	if (first_device == dev) {
		first_device = NULL;
		WRITE_ONCE(device_has_failed, false);
	}
	mutex_unlock(&first_device_lock);
}

static struct ib_client client = {
	.name = KBUILD_MODNAME,
	.add = add_device,
	.remove = remove_device,
};

static int raise_on_device(enum ib_event_type type)
{
	struct ib_event event = { .event = type, .element.port_num = 1 };

	mutex_lock(&first_device_lock);
	event.device = first_device;
	if (event.device) {
		WRITE_ONCE(device_has_failed, type == IB_EVENT_DEVICE_FATAL);
		if (type == IB_EVENT_DEVICE_FATAL)
			fail_cqs(true);
		ib_dispatch_event(&event);
	}
	mutex_unlock(&first_device_lock);
	return event.device ? 0 : -ENODEV;
}

static int raise_event(const char *name, const struct kernel_param *kp)
{
	if (sysfs_streq(name, "cq_error"))
		return fail_cqs(false);
	if (sysfs_streq(name, "srq_error"))
		return fail_srq();
	if (sysfs_streq(name, "device_fatal"))
		return raise_on_device(IB_EVENT_DEVICE_FATAL);
	if (sysfs_streq(name, "port_active"))
		return raise_on_device(IB_EVENT_PORT_ACTIVE);
	return -EINVAL;
}

module_param_call(raise, raise_event, NULL, NULL, 0200);
MODULE_PARM_DESC(raise, "cq_error or srq_error on the oldest queue; device_fatal; port_active");

static int __init imitation_init(void)
{
	int err;

	profile = find_profile(adapter);
	if (!profile)
		return -EINVAL;

	o2ib_imitation.driver_id = profile->driver_id;
	o2ib_imitation.adjust_attrs = adjust_attrs;
	cq_provide(&o2ib_imitation);
	qp_provide(&o2ib_imitation);
	send_provide(&o2ib_imitation);
	mr_provide(&o2ib_imitation);

	/*
	 * As in mlx4_ib_qp_event() and mlx5_ib_qp_event(), which queue each event there.
	 * Destroying a queue pair waits for it, and consumers do that while memory is reclaimed.
	 */
	event_queue = alloc_ordered_workqueue("o2ib_imitation", WQ_MEM_RECLAIM);
	if (!event_queue)
		return -ENOMEM;
	err = dma_start(&o2ib_imitation);
	if (err)
		goto destroy_queue;
	err = ib_register_client(&client);
	if (err)
		goto stop_dma;
	return 0;

stop_dma:
	dma_stop();
destroy_queue:
	destroy_workqueue(event_queue);
	return err;
}
module_init(imitation_init);

static void __exit imitation_exit(void)
{
	ib_unregister_client(&client);
	dma_stop();
	destroy_workqueue(event_queue);
}
module_exit(imitation_exit);

MODULE_DESCRIPTION("Makes soft-RoCE look like an adapter to a test build of ko2iblnd");
MODULE_LICENSE("GPL");
