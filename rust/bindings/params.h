/* SPDX-License-Identifier: GPL-2.0 */
#ifndef KO2IBLND_PARAMS_H
#define KO2IBLND_PARAMS_H

#define O2IB_TYPE_int int
#define O2IB_TYPE_tos int
#define O2IB_TYPE_uint unsigned int
#define O2IB_TYPE_charp char *

#ifdef KO2IBLND_TEST
#define TEST_PARAM PARAM
#else
#define TEST_PARAM(...)
#endif

/* The values of the module parameters. */
struct o2ib_params {
#define PARAM(name, type, ...) O2IB_TYPE_##type name;
#include "params_list.h"
#undef PARAM
#ifdef KO2IBLND_TEST
	char fail_site[64];
	char test_stall[64];
#endif
};

extern struct o2ib_params o2ib_params;

#endif
