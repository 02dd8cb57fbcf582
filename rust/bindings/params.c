// SPDX-License-Identifier: GPL-2.0
/*
 * The module parameters. They are declared in C because Rust has no way yet to
 * declare one that is a string, is writable or shows in sysfs.
 */

#include <linux/module.h>
#include <linux/moduleparam.h>

#include "params.h"

/*
 * An LNet that cannot ask for the driver's timeout counts on it to take LNet's.
 * A message that failed any later would be past its deadline: it would be
 * neither resent, nor held against the health of its interface.
 */
#ifdef O2IB_TIMEOUT_FROM_LNET
#define DEFAULT_TIMEOUT 0
#else
#define DEFAULT_TIMEOUT 50
#endif

static int param_set_tos(const char *text, const struct kernel_param *kp)
{
	int tos, err = kstrtoint(text, 0, &tos);

	if (err)
		return err;
	if (tos < -1 || tos > 255) {
		pr_err(KBUILD_MODNAME ": tos=%d is neither -1 nor in 0..255\n", tos);
		return -ERANGE;
	}
	*(int *)kp->arg = tos;
	return 0;
}

static const struct kernel_param_ops param_ops_tos = {
	.set = param_set_tos,
	.get = param_get_int,
};

#define param_check_tos param_check_int

#define PARAM(name, type, value, mode, description)				\
	typeof(o2ib_param_##name) o2ib_param_##name __read_mostly = value;	\
	module_param_named(name, o2ib_param_##name, type, mode);		\
	MODULE_PARM_DESC(name, description)
#include "params_list.h"

#ifdef KO2IBLND_TEST
char o2ib_param_fail_site[64];
module_param_string(fail_site, o2ib_param_fail_site, sizeof(o2ib_param_fail_site), 0644);
MODULE_PARM_DESC(fail_site, "the call to fail, as the debugfs file fault_sites names it");
char o2ib_param_test_stall[64];
module_param_string(test_stall, o2ib_param_test_stall, sizeof(o2ib_param_test_stall), 0644);
MODULE_PARM_DESC(test_stall, "the point at which threads wait until this changes");
#endif

MODULE_VERSION(O2IB_VERSION);
MODULE_INFO(kernel_crate, KO2IBLND_KERNEL_CRATE);
MODULE_INFO(rdma_stack, KO2IBLND_RDMA_STACK);

#ifdef KO2IBLND_LNET
MODULE_INFO(host, "lnet");
#else
MODULE_INFO(host, "standalone");
#endif
