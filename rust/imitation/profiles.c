// SPDX-License-Identifier: GPL-2.0
/*
 * What each provider reports, grants and mishandles. The functions that are
 * cited are those of Linux 7.2, under drivers/infiniband/. "Firmware" marks a
 * value that the provider reads from the adapter, and that is chosen here.
 */

#include <linux/log2.h>
#include <linux/module.h>

#include "adapter.h"

static unsigned int wqe_size = 1024;
module_param(wqe_size, uint, 0644);
MODULE_PARM_DESC(wqe_size, "the largest send queue entry of mlx4's and mlx5's firmware");

static int mr_pages = -1;
module_param(mr_pages, int, 0644);
MODULE_PARM_DESC(mr_pages, "the pages of an MR, in place of the profile's");

static int grant_as_asked(struct ib_qp_cap *cap, struct ib_qp_cap *held)
{
	return 0;
}

/* sq_overhead(), calc_send_wqe(), get_send_sge() and calc_sq_size() */
static int grant_mlx5(struct ib_qp_cap *cap, struct ib_qp_cap *held)
{
	const u32 overhead = 132, block = 64, most_blocks = 1 << 15;
	u32 payload = max(16 * cap->max_send_sge,
			  cap->max_inline_data ? 4 + cap->max_inline_data : 0);
	u32 entry = ALIGN(overhead + payload, block);
	u32 bytes = roundup_pow_of_two(cap->max_send_wr * entry);

	if (entry > wqe_size)
		return -EINVAL;
	if (bytes / block > most_blocks)
		return -ENOMEM;

	cap->max_send_wr = bytes / entry;
	cap->max_send_sge = (min(entry, 512U) - 32) / 16;
	cap->max_inline_data = entry - overhead - 4;
	*held = *cap;
	return 0;
}

/* send_wqe_overhead() and set_kernel_sq_size() */
static int grant_mlx4(struct ib_qp_cap *cap, struct ib_qp_cap *held)
{
	const u32 overhead = 64;
	u32 entry = overhead + max(16 * cap->max_send_sge, 4 + cap->max_inline_data);
	u32 spare;

	if (entry > wqe_size)
		return -EINVAL;

	entry = roundup_pow_of_two(entry);
	spare = 2048 / entry + 1;
	cap->max_send_wr = roundup_pow_of_two(cap->max_send_wr + spare) - spare;
	cap->max_send_sge = min((min(entry, wqe_size) - overhead) / 16, profile->max_send_sge);
	cap->max_inline_data = 0;
	*held = *cap;
	return 0;
}

/* bnxt_re_test_qp_limits(), and bnxt_re_setup_swqe_size() for entries of a fixed size */
static int grant_bnxt_re(struct ib_qp_cap *cap, struct ib_qp_cap *held)
{
	if (cap->max_inline_data > 96) {
		pr_err("imitation: bnxt_re logs an error for %u inline bytes\n",
		       cap->max_inline_data);
		return -EINVAL;
	}
	if (cap->max_inline_data)
		cap->max_inline_data = 96;
	*held = *cap;
	return 0;
}

/* rvt_create_qp() */
static int grant_hfi1(struct ib_qp_cap *cap, struct ib_qp_cap *held)
{
	cap->max_inline_data = 0;
	*held = *cap;
	return 0;
}

/* set_kernel_sq_size() and get_max_inline_data(). Firmware: 32 inline bytes. */
static int grant_hns(struct ib_qp_cap *cap, struct ib_qp_cap *held)
{
	cap->max_send_wr = roundup_pow_of_two(cap->max_send_wr);
	if (cap->max_inline_data)
		cap->max_inline_data = min_t(u32, roundup_pow_of_two(cap->max_inline_data), 32);
	*held = *cap;
	return 0;
}

/* irdma_validate_qp_attrs(), irdma_get_sqdepth() and irdma_setup_kmode_qp() */
static int grant_irdma(struct ib_qp_cap *cap, struct ib_qp_cap *held)
{
	/* As irdma_get_wqe_shift() has it for the largest entries. */
	const u32 shift = 3, reserved = 258;

	if (cap->max_inline_data > 216)
		return -EINVAL;
	cap->max_send_wr = (roundup_pow_of_two((cap->max_send_wr << shift) + reserved) -
			    reserved) >> shift;
	*held = *cap;
	return 0;
}

/* qedr_check_qp_attrs() */
static int grant_qedr(struct ib_qp_cap *cap, struct ib_qp_cap *held)
{
	return cap->max_inline_data > 256 ? -EINVAL : 0;
}

static const struct profile profiles[] = {
	{
		/* For --dma alone. The limits are those of rxe_init_device_param(). */
		.name = "rxe",
		.driver_id = RDMA_DRIVER_RXE,
		.max_qp_wr = 16384,
		.max_send_sge = RXE_SGES,
		.max_srq_wr = 16384,
		.mr_pages = 512,
		.grant = grant_as_asked,
		.context = AS_RXE,
		.raises_last_wqe = true,	/* flush_recv_queue() */
	}, {
		.name = "mlx5",
		.driver_id = RDMA_DRIVER_MLX5,
		.max_qp_wr = 8192,		/* mlx5_ib_calc_max_qp_wr(), firmware */
		.max_send_sge = 30,		/* mlx5_ib_query_device() */
		.max_srq_wr = 32767,		/* mlx5_ib_query_device(), firmware */
		.mr_pages = 65536,		/* mlx5_ib_query_device(), firmware */
		.grant = grant_mlx5,
		.context = HARD_IRQ,		/* mlx5_ib_cq_comp() */
		.raises_last_wqe = true,	/* mlx5_ib_handle_qp_event() */
	}, {
		.name = "mlx4",
		.driver_id = RDMA_DRIVER_MLX4,
		.max_qp_wr = 16351,		/* mlx4_ib_query_device(), firmware */
		.max_send_sge = 32,		/* mlx4_ib_query_device(), firmware */
		.max_srq_wr = 16383,		/* mlx4_ib_query_device(), firmware */
		.mr_pages = 511,		/* mlx4_ib_query_device() */
		.grant = grant_mlx4,
		.context = HARD_IRQ,		/* mlx4_ib_cq_comp() */
		.inline_sends = INLINE_IS_IGNORED,	/* _mlx4_ib_post_send() */
		.raises_last_wqe = true,	/* mlx4_ib_handle_qp_event() */
	}, {
		/*
		 * bnxt_re_handle_qp_async_event() raises LAST_WQE_REACHED only
		 * if firmware reports the error state. Here it does not.
		 */
		.name = "bnxt_re",
		.driver_id = RDMA_DRIVER_BNXT_RE,
		.max_qp_wr = 16384,		/* bnxt_re_query_device(), firmware */
		.max_send_sge = 6,		/* bnxt_re_setup_swqe_size() */
		.max_srq_wr = 16384,		/* bnxt_re_query_device(), firmware */
		.mr_pages = 512,		/* bnxt_re_query_device() */
		.grant = grant_bnxt_re,
		.context = SOFTIRQ,		/* bnxt_qplib_service_nq() */
		/* bnxt_re_copy_wr_payload() leaves out what bnxt_qplib_put_inline() reads. */
		.inline_sends = INLINE_IS_EMPTY,
	}, {
		.name = "hfi1",
		.driver_id = RDMA_DRIVER_HFI1,
		.max_qp_wr = 0x3fff,		/* hfi1_fill_device_attr(), as are the next three */
		.max_send_sge = 96,
		.max_srq_wr = 0x1ffff,
		.mr_pages = UINT_MAX,
		.grant = grant_hfi1,
		.context = BOUND_WORK,		/* rvt_cq_enter() and send_complete() */
		.inline_sends = INLINE_IS_IGNORED,	/* rvt_post_one_wr() */
		.raises_last_wqe = true,	/* rvt_modify_qp() */
		.local_ops_take_no_slot = true,	/* rvt_post_one_wr() */
		.virtual_dma = true,		/* rvt_register_device() */
	}, {
		/* HIP09 and later */
		.name = "hns",
		.driver_id = RDMA_DRIVER_HNS,
		.max_qp_wr = 16384,		/* hns_roce_query_device(), firmware */
		.max_send_sge = 16,		/* hns_roce_query_device(), firmware */
		.max_srq_wr = 16384,		/* hns_roce_query_device(), firmware */
		.mr_pages = 512,		/* hns_roce_query_device() */
		.grant = grant_hns,
		.context = SOFTIRQ,		/* hns_roce_v2_ceq_int() */
		.raises_last_wqe = true,	/* hns_roce_qp_event() */
		.lacks_local_inv = true,	/* set_rc_opcode() */
	}, {
		/* The third generation, on RoCE. irdma_ib_qp_event() has no LAST_WQE_REACHED. */
		.name = "irdma",
		.driver_id = RDMA_DRIVER_I40IW,
		.max_qp_wr = 4063,		/* irdma_query_device() */
		.max_send_sge = 14,		/* ig3rdma_init_hw() */
		.max_srq_wr = 16384,		/* irdma_query_device() reports more */
		.mr_pages = 262144,		/* irdma_query_device() */
		.grant = grant_irdma,
		.context = SOFTIRQ,		/* irdma_ceq_dpc() */
	}, {
		/* On RoCE. qedr_affiliated_event() has no LAST_WQE_REACHED. */
		.name = "qedr",
		.driver_id = RDMA_DRIVER_QEDR,
		.max_qp_wr = 16384,		/* qedr_query_device(), firmware */
		.max_send_sge = 4,		/* qedr_query_device() */
		.max_srq_wr = 16384,		/* qedr_query_device(), firmware */
		.mr_pages = 16384,		/* qedr_query_device(), firmware */
		.grant = grant_qedr,
		.context = HARD_IRQ,		/* qedr_irq_handler() */
	},
};

const struct profile *find_profile(const char *name)
{
	size_t index;

	for (index = 0; index < ARRAY_SIZE(profiles); index++)
		if (!strcmp(profiles[index].name, name))
			return &profiles[index];
	return NULL;
}

/* The size of a CQ stays rxe's, and no MR may have gaps, as rxe could not serve more. */
void adjust_attrs(struct ib_device_attr *attrs)
{
	attrs->max_qp_wr = profile->max_qp_wr;
	attrs->max_send_sge = profile->max_send_sge;
	attrs->max_srq_wr = profile->max_srq_wr;
	attrs->max_fast_reg_page_list_len = mr_pages < 0 ? profile->mr_pages : mr_pages;
}
