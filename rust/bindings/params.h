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
#define TEST_PARAM(name, ...) struct o2ib_absent_##name
#endif

#define PARAM(name, type, ...) extern __typeof__(O2IB_TYPE_##type) o2ib_param_##name
#include "params_list.h"
#undef PARAM

#ifdef KO2IBLND_TEST
extern char o2ib_param_fail_site[64];
extern char o2ib_param_test_stall[64];
#endif

#endif
