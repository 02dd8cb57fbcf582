// SPDX-License-Identifier: GPL-2.0

#include <linux/bug.h>
#include <linux/module.h>

static int __init lab_warn_init(void)
{
	WARN(1, "a warning on purpose\n");
	return 0;
}
module_init(lab_warn_init);

MODULE_DESCRIPTION("Warns when loaded, to show that the lab notices");
MODULE_LICENSE("GPL");
