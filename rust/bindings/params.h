/* SPDX-License-Identifier: GPL-2.0 */
#ifndef KO2IBLND_PARAMS_H
#define KO2IBLND_PARAMS_H

/* The same as in rust/tools/Cargo.toml, which a test of o2ibctl checks. */
#define O2IB_VERSION "0.1.0"

#define O2IB_DECLARE_int(name) extern int name
#define O2IB_DECLARE_tos(name) extern int name
#define O2IB_DECLARE_uint(name) extern unsigned int name
#define O2IB_DECLARE_charp(name) extern char *name

#ifdef KO2IBLND_TEST
#define TEST_PARAM PARAM
#else
#define TEST_PARAM(name, ...) struct o2ib_absent_##name
#endif

#define PARAM(name, type, ...) O2IB_DECLARE_##type(o2ib_param_##name)
#include "params_list.h"
#undef PARAM

#ifdef KO2IBLND_TEST
extern char o2ib_param_fail_site[64];
extern char o2ib_param_test_stall[64];
#endif

#endif
