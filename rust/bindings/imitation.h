/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The seam at which the lab's imitation of an adapter comes between a test
 * build and soft-RoCE. Each function stands in for the verb of the same name.
 */

#ifndef KO2IBLND_IMITATION_H
#define KO2IBLND_IMITATION_H

#include <rdma/ib_verbs.h>
#include <rdma/rdma_cm.h>

struct o2ib_imitation {
	enum rdma_driver_id driver_id;
	struct device *parent;
	struct device *dma_device;
	void (*adjust_attrs)(struct ib_device_attr *attrs);

	struct ib_cq *(*ib_create_cq)(struct ib_device *dev, ib_comp_handler handler,
				      void (*event)(struct ib_event *, void *), void *context,
				      const struct ib_cq_init_attr *attr);
	void (*ib_destroy_cq)(struct ib_cq *cq);
	int (*ib_poll_cq)(struct ib_cq *cq, int count, struct ib_wc *wc);
	int (*ib_req_notify_cq)(struct ib_cq *cq, enum ib_cq_notify_flags flags);

	struct ib_srq *(*ib_create_srq)(struct ib_pd *pd, struct ib_srq_init_attr *attr);
	void (*ib_destroy_srq)(struct ib_srq *srq);
	int (*ib_post_srq_recv)(struct ib_srq *srq, const struct ib_recv_wr *wr,
				const struct ib_recv_wr **bad);

	int (*rdma_create_qp)(struct rdma_cm_id *id, struct ib_pd *pd,
			      struct ib_qp_init_attr *attr);
	int (*ib_modify_qp)(struct ib_qp *qp, struct ib_qp_attr *attr, int mask);
	int (*ib_destroy_qp)(struct ib_qp *qp);
	int (*ib_post_send)(struct ib_qp *qp, const struct ib_send_wr *wr,
			    const struct ib_send_wr **bad);
	int (*ib_post_recv)(struct ib_qp *qp, const struct ib_recv_wr *wr,
			    const struct ib_recv_wr **bad);

	struct ib_mr *(*ib_alloc_mr)(struct ib_pd *pd, enum ib_mr_type type, u32 pages);
	int (*ib_map_mr_sg)(struct ib_mr *mr, struct scatterlist *sg, int nents,
			    unsigned int *offset, unsigned int page_size);
	int (*ib_dereg_mr)(struct ib_mr *mr);

	/* These ignore @dev. */
	u64 (*ib_dma_map_single)(struct ib_device *dev, void *cpu, size_t size,
				 enum dma_data_direction dir);
	int (*ib_dma_mapping_error)(struct ib_device *dev, u64 addr);
	void (*ib_dma_unmap_single)(struct ib_device *dev, u64 addr, size_t size,
				    enum dma_data_direction dir);
	void (*ib_dma_sync_single_for_cpu)(struct ib_device *dev, u64 addr, size_t size,
					   enum dma_data_direction dir);
	void (*ib_dma_sync_single_for_device)(struct ib_device *dev, u64 addr, size_t size,
					      enum dma_data_direction dir);
	int (*ib_dma_map_sg)(struct ib_device *dev, struct scatterlist *sg, int nents,
			     enum dma_data_direction dir);
	void (*ib_dma_unmap_sg)(struct ib_device *dev, struct scatterlist *sg, int nents,
				enum dma_data_direction dir);

	/* For the mock of LNet: pages of a PCI device's own memory. */
	struct page *(*alloc_p2p_page)(void);
	void (*free_p2p_page)(struct page *page);
};

/* The imitation's module exports this. */
extern struct o2ib_imitation o2ib_imitation;

/* In a test build, this points to it if that module was loaded first. */
#ifdef KO2IBLND_TEST
extern const struct o2ib_imitation *o2ib_imitated;
#else
#define o2ib_imitated ((const struct o2ib_imitation *)NULL)
#endif

#endif
