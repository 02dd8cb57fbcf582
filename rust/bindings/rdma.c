// SPDX-License-Identifier: GPL-2.0

#include <linux/memremap.h>
#include <linux/scatterlist.h>
#include <rdma/ib_cm.h>
#include <rdma/ib_verbs.h>
#include <rdma/rdma_cm.h>

#include "imitation.h"

#ifdef KO2IBLND_TEST
const struct o2ib_imitation *o2ib_imitated;
#endif

#define IMITATED(member, real) (o2ib_imitated ? o2ib_imitated->member : (real))
#define VERB(name, ...) (o2ib_imitated ? (o2ib_imitated->name)(__VA_ARGS__) : name(__VA_ARGS__))

const int O2IB_CONST_EADDRINUSE = EADDRINUSE;
const int O2IB_CONST_EADDRNOTAVAIL = EADDRNOTAVAIL;
const int O2IB_CONST_ECONNREFUSED = ECONNREFUSED;
const int O2IB_CONST_ECONNRESET = ECONNRESET;
const int O2IB_CONST_ENOTCONN = ENOTCONN;
const int O2IB_CONST_EPROTONOSUPPORT = EPROTONOSUPPORT;
const int O2IB_CONST_EREMOTEIO = EREMOTEIO;

static void o2ib_put_imitation(void)
{
#ifdef KO2IBLND_TEST
	if (o2ib_imitated)
		symbol_put(o2ib_imitation);
#endif
}

int o2ib_helper_ib_register_client(struct ib_client *client)
{
	int err;

#ifdef KO2IBLND_TEST
	o2ib_imitated = symbol_get(o2ib_imitation);
#endif
	err = ib_register_client(client);
	if (err)
		o2ib_put_imitation();
	return err;
}

void o2ib_helper_ib_unregister_client(struct ib_client *client)
{
	ib_unregister_client(client);
	o2ib_put_imitation();
}

void o2ib_helper_ib_attrs(const struct ib_device *dev, struct ib_device_attr *attrs)
{
	*attrs = dev->attrs;
	if (o2ib_imitated)
		o2ib_imitated->adjust_attrs(attrs);
}

struct device *o2ib_helper_ib_dma_device(const struct ib_device *dev)
{
	return IMITATED(dma_device, dev->dma_device);
}

int o2ib_helper_ib_numa_node(const struct ib_device *dev)
{
	struct device *parent = IMITATED(parent, dev->dev.parent);

	return parent ? dev_to_node(parent) : NUMA_NO_NODE;
}

/* Where the DMA API has no such query, it takes peer-to-peer pages for ordinary memory. */
bool o2ib_helper_ib_maps_p2p(const struct ib_device *dev)
{
#ifdef O2IB_HAVE_DMA_P2PDMA
	struct device *dma_device = o2ib_helper_ib_dma_device(dev);

	return dma_device && dma_pci_p2pdma_supported(dma_device);
#else
	return false;
#endif
}

struct ib_pd *o2ib_helper_ib_alloc_pd(struct ib_device *dev)
{
	return ib_alloc_pd(dev, 0);
}

void o2ib_helper_ib_dealloc_pd(struct ib_pd *pd)
{
	ib_dealloc_pd(pd);
}

struct ib_cq *o2ib_helper_ib_create_cq(struct ib_device *dev, ib_comp_handler handler,
				       void (*event)(struct ib_event *, void *),
				       void *context, const struct ib_cq_init_attr *attr)
{
	return VERB(ib_create_cq, dev, handler, event, context, attr);
}

void o2ib_helper_ib_destroy_cq(struct ib_cq *cq)
{
	VERB(ib_destroy_cq, cq);
}

int o2ib_helper_ib_poll_cq(struct ib_cq *cq, int count, struct ib_wc *wc)
{
	return VERB(ib_poll_cq, cq, count, wc);
}

int o2ib_helper_ib_req_notify_cq(struct ib_cq *cq, enum ib_cq_notify_flags flags)
{
	return VERB(ib_req_notify_cq, cq, flags);
}

struct ib_srq *o2ib_helper_ib_create_srq(struct ib_pd *pd, struct ib_srq_init_attr *attr)
{
	return VERB(ib_create_srq, pd, attr);
}

void o2ib_helper_ib_destroy_srq(struct ib_srq *srq)
{
	VERB(ib_destroy_srq, srq);
}

int o2ib_helper_rdma_create_qp(struct rdma_cm_id *id, struct ib_pd *pd,
			       struct ib_qp_init_attr *attr)
{
	return VERB(rdma_create_qp, id, pd, attr);
}

int o2ib_helper_ib_modify_qp(struct ib_qp *qp, struct ib_qp_attr *attr, int mask)
{
	return VERB(ib_modify_qp, qp, attr, mask);
}

int o2ib_helper_ib_destroy_qp(struct ib_qp *qp)
{
	return VERB(ib_destroy_qp, qp);
}

int o2ib_helper_ib_post_send(struct ib_qp *qp, const struct ib_send_wr *wr,
			     const struct ib_send_wr **bad)
{
	return VERB(ib_post_send, qp, wr, bad);
}

int o2ib_helper_ib_post_recv(struct ib_qp *qp, const struct ib_recv_wr *wr,
			     const struct ib_recv_wr **bad)
{
	return VERB(ib_post_recv, qp, wr, bad);
}

int o2ib_helper_ib_post_srq_recv(struct ib_srq *srq, const struct ib_recv_wr *wr,
				 const struct ib_recv_wr **bad)
{
	return VERB(ib_post_srq_recv, srq, wr, bad);
}

struct ib_mr *o2ib_helper_ib_alloc_mr(struct ib_pd *pd, enum ib_mr_type type, u32 pages)
{
	return VERB(ib_alloc_mr, pd, type, pages);
}

int o2ib_helper_ib_map_mr_sg(struct ib_mr *mr, struct scatterlist *sg, int nents,
			     unsigned int *offset, unsigned int page_size)
{
	return VERB(ib_map_mr_sg, mr, sg, nents, offset, page_size);
}

int o2ib_helper_ib_dereg_mr(struct ib_mr *mr)
{
	return VERB(ib_dereg_mr, mr);
}

void o2ib_helper_ib_renew_fast_reg_key(struct ib_mr *mr)
{
	ib_update_fast_reg_key(mr, ib_inc_rkey(mr->rkey));
}

u64 o2ib_helper_ib_dma_map_single(struct ib_device *dev, void *cpu, size_t size,
				  enum dma_data_direction dir)
{
	return VERB(ib_dma_map_single, dev, cpu, size, dir);
}

int o2ib_helper_ib_dma_mapping_error(struct ib_device *dev, u64 addr)
{
	return VERB(ib_dma_mapping_error, dev, addr);
}

void o2ib_helper_ib_dma_unmap_single(struct ib_device *dev, u64 addr, size_t size,
				     enum dma_data_direction dir)
{
	VERB(ib_dma_unmap_single, dev, addr, size, dir);
}

void o2ib_helper_ib_dma_sync_single_for_cpu(struct ib_device *dev, u64 addr, size_t size,
					    enum dma_data_direction dir)
{
	VERB(ib_dma_sync_single_for_cpu, dev, addr, size, dir);
}

void o2ib_helper_ib_dma_sync_single_for_device(struct ib_device *dev, u64 addr, size_t size,
					       enum dma_data_direction dir)
{
	VERB(ib_dma_sync_single_for_device, dev, addr, size, dir);
}

int o2ib_helper_ib_dma_map_sg(struct ib_device *dev, struct scatterlist *sg, int nents,
			      enum dma_data_direction dir)
{
	return VERB(ib_dma_map_sg, dev, sg, nents, dir);
}

void o2ib_helper_ib_dma_unmap_sg(struct ib_device *dev, struct scatterlist *sg, int nents,
				 enum dma_data_direction dir)
{
	VERB(ib_dma_unmap_sg, dev, sg, nents, dir);
}

int o2ib_helper_ib_mtu_enum_to_int(enum ib_mtu mtu)
{
	return ib_mtu_enum_to_int(mtu);
}

enum ib_mtu o2ib_helper_ib_mtu_int_to_enum(int mtu)
{
	return ib_mtu_int_to_enum(mtu);
}

enum rdma_driver_id o2ib_helper_ib_driver_id(const struct ib_device *dev)
{
	return IMITATED(driver_id, dev->ops.driver_id);
}

bool o2ib_helper_rxe_garbles_inline(void)
{
	return __is_defined(O2IB_HAVE_GARBLED_RXE_INLINE);
}

bool o2ib_helper_rdma_protocol_iwarp(const struct ib_device *dev, u32 port)
{
	return rdma_protocol_iwarp(dev, port);
}

bool o2ib_helper_rdma_protocol_roce(const struct ib_device *dev, u32 port)
{
	return rdma_protocol_roce(dev, port);
}

struct rdma_cm_id *o2ib_helper_rdma_create_id(struct net *net, rdma_cm_event_handler handler,
					      void *context)
{
	return rdma_create_id(net, handler, context, RDMA_PS_TCP, IB_QPT_RC);
}

int o2ib_helper_sg_alloc_table(struct sg_table *table, unsigned int nents)
{
	return sg_alloc_table(table, nents, GFP_KERNEL);
}

void o2ib_helper_sg_free_table(struct sg_table *table)
{
	sg_free_table(table);
}

struct scatterlist *o2ib_helper_sg_next(struct scatterlist *sg)
{
	return sg_next(sg);
}

/* An entry is reused, and unmapping leaves the marks of its last mapping on it. */
static void o2ib_sg_forget_mapping(struct scatterlist *sg)
{
#ifdef SG_DMA_BUS_ADDRESS
	sg->dma_flags = 0;
#endif
}

void o2ib_helper_sg_set_buf(struct scatterlist *sg, const void *buf, unsigned int len)
{
	o2ib_sg_forget_mapping(sg);
	sg_set_buf(sg, buf, len);
}

/* Returns whether the page is a PCI device's own memory. */
bool o2ib_helper_sg_set_page(struct scatterlist *sg, struct page *page, unsigned int len,
			     unsigned int offset)
{
	o2ib_sg_forget_mapping(sg);
	sg_set_page(sg, page + offset / PAGE_SIZE, len, offset % PAGE_SIZE);
#ifdef CONFIG_PCI_P2PDMA
	return is_pci_p2pdma_page(page);
#else
	return false;
#endif
}

/*
 * Adds the bytes to @sg if they follow its own in ordinary memory. Every device,
 * and swiotlb, takes a segment of 64 KiB.
 */
bool o2ib_helper_sg_extend(struct scatterlist *sg, struct page *page, unsigned int len,
			   unsigned int offset)
{
	struct page *first = sg_page(sg);
	unsigned int end = sg->offset + sg->length;

	if (page != first + end / PAGE_SIZE || offset || offset_in_page(end) ||
	    len > SZ_64K || sg->length + len > SZ_64K ||
	    page_to_pfn(page) != page_to_pfn(first) + end / PAGE_SIZE ||
	    is_zone_device_page(first) || is_zone_device_page(page))
		return false;
	sg->length += len;
	return true;
}

u64 o2ib_helper_sg_dma_address(struct scatterlist *sg)
{
	return sg_dma_address(sg);
}

unsigned int o2ib_helper_sg_dma_len(struct scatterlist *sg)
{
	return sg_dma_len(sg);
}

#ifdef KO2IBLND_TEST
struct page *o2ib_helper_virt_to_page(const void *addr)
{
	return virt_to_page(addr);
}

void *o2ib_helper_sg_virt(struct scatterlist *sg)
{
	return sg_virt(sg);
}

void o2ib_helper_sg_set_dma(struct scatterlist *sg, u64 addr, unsigned int len)
{
	sg_dma_address(sg) = addr;
	sg_dma_len(sg) = len;
}
#endif
