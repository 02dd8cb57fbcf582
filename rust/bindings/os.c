// SPDX-License-Identifier: GPL-2.0

#include <linux/debugfs.h>
#include <linux/hrtimer.h>
#include <linux/inetdevice.h>
#include <linux/mm.h>
#include <linux/netdevice.h>
#include <linux/nsproxy.h>
#include <linux/random.h>
#include <linux/sched/mm.h>
#include <linux/sched/signal.h>
#include <linux/seq_file.h>
#include <linux/workqueue.h>
#include <linux/xarray.h>

const unsigned int O2IB_CONST_TASK_IDLE = TASK_IDLE;
const unsigned int O2IB_CONST_TASK_IDLE_KILLABLE = TASK_IDLE | TASK_WAKEKILL;

struct workqueue_struct *o2ib_helper_alloc_workqueue(const char *name, unsigned int flags,
						     int max_active)
{
	return alloc_workqueue("%s", flags, max_active, name);
}

/* Not a constant, as it is the C compiler's answer that counts and not bindgen's. */
bool o2ib_helper_char_is_signed(void)
{
	return is_signed_type(char);
}

unsigned int o2ib_helper_memalloc_noio_save(void)
{
	return memalloc_noio_save();
}

void o2ib_helper_memalloc_noio_restore(unsigned int flags)
{
	memalloc_noio_restore(flags);
}

unsigned long o2ib_helper_totalram_pages(void)
{
	return totalram_pages();
}

void o2ib_helper_warn(void)
{
	WARN(1, KBUILD_MODNAME " has broken a rule of its own; see the line before\n");
}

void o2ib_helper_might_sleep(void)
{
	might_sleep();
}

void o2ib_helper_cond_resched(void)
{
	cond_resched();
}

bool o2ib_helper_current_is_dying(void)
{
	return fatal_signal_pending(current);
}

void o2ib_helper_init_wait(void *entry)
{
	init_wait((struct wait_queue_entry *)entry);
}

u64 o2ib_helper_get_random_u64(void)
{
	return get_random_u64();
}

/* The timer's handler is C's, as no Rust function returns an enum in the eyes of CONFIG_CFI. */
struct o2ib_alarm {
	struct hrtimer timer;
	void (*ring)(struct o2ib_alarm *alarm);
};

static enum hrtimer_restart o2ib_alarm_expired(struct hrtimer *timer)
{
	struct o2ib_alarm *alarm = container_of(timer, struct o2ib_alarm, timer);

	alarm->ring(alarm);
	return HRTIMER_NORESTART;
}

void o2ib_helper_alarm_prepare(struct o2ib_alarm *alarm, void (*ring)(struct o2ib_alarm *))
{
	alarm->ring = ring;
#ifdef O2IB_HAVE_HRTIMER_SETUP
	hrtimer_setup(&alarm->timer, o2ib_alarm_expired, CLOCK_MONOTONIC, HRTIMER_MODE_ABS);
#else
	hrtimer_init(&alarm->timer, CLOCK_MONOTONIC, HRTIMER_MODE_ABS);
	alarm->timer.function = o2ib_alarm_expired;
#endif
}

void o2ib_helper_alarm_set(struct o2ib_alarm *alarm, u64 nanos)
{
	hrtimer_start(&alarm->timer, ns_to_ktime(nanos), HRTIMER_MODE_ABS);
}

void o2ib_helper_alarm_try_to_stop(struct o2ib_alarm *alarm)
{
	hrtimer_try_to_cancel(&alarm->timer);
}

void o2ib_helper_alarm_stop(struct o2ib_alarm *alarm)
{
	hrtimer_cancel(&alarm->timer);
}

void o2ib_helper_synchronize_rcu(void)
{
	synchronize_rcu();
}

void o2ib_helper_xa_init(struct xarray *array)
{
	xa_init(array);
}

int o2ib_helper_xa_insert(struct xarray *array, u32 index, void *entry)
{
	return xa_insert(array, index, entry, GFP_ATOMIC | __GFP_NOWARN);
}

void *o2ib_helper_xa_load(struct xarray *array, u32 index)
{
	return xa_load(array, index);
}

void *o2ib_helper_xa_erase(struct xarray *array, u32 index)
{
	return xa_erase(array, index);
}

/* Erases some entry. If none is left, it frees what a failed insertion may have left behind. */
void *o2ib_helper_xa_pop(struct xarray *array)
{
	unsigned long index = 0;

	if (xa_find(array, &index, ULONG_MAX, XA_PRESENT))
		return xa_erase(array, index);
	xa_destroy(array);
	return NULL;
}

unsigned int o2ib_helper_raw_smp_processor_id(void)
{
	return raw_smp_processor_id();
}

bool o2ib_helper_cpu_online(unsigned int cpu)
{
	return cpu_online(cpu);
}

int o2ib_helper_cpu_to_node(unsigned int cpu)
{
	return cpu_to_node(cpu);
}

bool o2ib_helper_seq_has_overflowed(struct seq_file *m)
{
	return seq_has_overflowed(m);
}

void o2ib_helper_dev_set_drvdata(struct device *dev, void *data)
{
	dev_set_drvdata(dev, data);
}

void *o2ib_helper_dev_get_drvdata(const struct device *dev)
{
	return dev_get_drvdata(dev);
}

struct net *o2ib_helper_current_net(void)
{
	return current->nsproxy->net_ns;
}

struct net *o2ib_helper_get_net(struct net *net)
{
	return get_net(net);
}

void o2ib_helper_put_net(struct net *net)
{
	put_net(net);
}

/* Returns the device after @dev, or the first if that is NULL. */
struct net_device *o2ib_helper_netdev_next_rcu(struct net *net, struct net_device *dev)
{
	struct list_head *head = &net->dev_base_head;

	return list_next_or_null_rcu(head, dev ? &dev->dev_list : head, struct net_device,
				     dev_list);
}

int o2ib_helper_netdev_index(const struct net_device *dev)
{
	return READ_ONCE(dev->ifindex);
}

const char *o2ib_helper_netdev_name(const struct net_device *dev)
{
	return dev->name;
}

bool o2ib_helper_netif_running(const struct net_device *dev)
{
	return netif_running(dev);
}

bool o2ib_helper_netif_oper_up(const struct net_device *dev)
{
	return netif_oper_up(dev);
}

bool o2ib_helper_netif_carrier_ok(const struct net_device *dev)
{
	return netif_carrier_ok(dev);
}

unsigned int o2ib_helper_netdev_mtu(const struct net_device *dev)
{
	return READ_ONCE(dev->mtu);
}

struct in_device *o2ib_helper_in_dev_get_rcu(const struct net_device *dev)
{
	return __in_dev_get_rcu(dev);
}

struct in_ifaddr *o2ib_helper_in_dev_first_ifa_rcu(struct in_device *in_dev)
{
	return rcu_dereference(in_dev->ifa_list);
}

struct in_ifaddr *o2ib_helper_in_dev_next_ifa_rcu(struct in_ifaddr *ifa)
{
	return rcu_dereference(ifa->ifa_next);
}
