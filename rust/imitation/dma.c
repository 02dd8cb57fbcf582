// SPDX-License-Identifier: GPL-2.0
/*
 * DMA mappings, made for a real PCI function. Their addresses are resolved as
 * that device would see them, so rxe uses the bounce buffers that it would.
 *
 * Bounce buffers and an IOMMU give each mapping addresses of its own. Then all
 * are tracked, and it is a breach to unmap one that the adapter may be using.
 */

#include <linux/dma-mapping.h>
#include <linux/iommu.h>
#include <linux/module.h>
#include <linux/pci-p2pdma.h>
#include <linux/pci.h>
#include <linux/rbtree.h>
#include <linux/slab.h>

#include "adapter.h"

/* QEMU's ivshmem, which does nothing but have memory behind this BAR. */
#define MEMORY_BAR 2

enum { DIRECT, SWIOTLB, IOMMU };

static char *dma = "direct";
module_param(dma, charp, 0444);
MODULE_PARM_DESC(dma, "what the kernel was booted for: direct, swiotlb or iommu");

static int node = NUMA_NO_NODE;
module_param(node, int, 0444);
MODULE_PARM_DESC(node, "the NUMA node of the adapter");

struct mapping {
	struct rb_node node;
	u64 addr;
	u32 len;
	enum dma_data_direction dir;
	/* The serial of its last holder, and the count at which that has let go. */
	u32 holder;
	u64 until;
	/* While it is posted as a receive. */
	struct hlist_node receive;
	u64 wr_id;
};

static int mode;
static struct pci_dev *pci;
static struct iommu_domain *domain;
static struct rb_root mappings;
static DEFINE_HASHTABLE(receives, 12);
static DEFINE_HASHTABLE(holders, 10);

/* This and the next two need adapter_lock. */
void holder_add(struct holder *holder)
{
	static u32 serial;

	holder->serial = ++serial;
	hash_add(holders, &holder->link, holder->serial);
}

void holder_remove(struct holder *holder)
{
	hash_del(&holder->link);
}

struct holder *holder_find(u32 serial)
{
	struct holder *holder;

	hash_for_each_possible(holders, holder, link, serial)
		if (holder->serial == serial)
			return holder;
	return NULL;
}

static int compare(const void *key, const struct rb_node *node)
{
	const struct mapping *mapping = rb_entry(node, struct mapping, node);
	u64 addr = *(const u64 *)key;

	return addr < mapping->addr ? -1 : addr >= mapping->addr + mapping->len;
}

static bool is_below(struct rb_node *node, const struct rb_node *other)
{
	return compare(&rb_entry(node, struct mapping, node)->addr, other) < 0;
}

static struct mapping *find(u64 addr)
{
	return rb_entry_safe(rb_find(&addr, &mappings, compare), struct mapping, node);
}

static void track(u64 addr, u32 len, enum dma_data_direction dir)
{
	struct mapping *mapping;
	unsigned long flags;

	if (mode == DIRECT)
		return;
	mapping = kzalloc_obj(*mapping, GFP_ATOMIC);
	if (WARN_ON(!mapping))
		return;
	mapping->addr = addr;
	mapping->len = len;
	mapping->dir = dir;
	spin_lock_irqsave(&adapter_lock, flags);
	rb_add(&mapping->node, &mappings, is_below);
	spin_unlock_irqrestore(&adapter_lock, flags);
}

static void untrack(u64 addr)
{
	struct mapping *mapping;
	struct holder *holder;
	unsigned long flags;

	if (mode == DIRECT)
		return;
	spin_lock_irqsave(&adapter_lock, flags);
	mapping = find(addr);
	if (!BREACH(!mapping, "%#llx is unmapped, and was not mapped", addr)) {
		holder = holder_find(mapping->holder);
		BREACH(holder && holder->done < mapping->until,
		       "%#llx is unmapped while the adapter may use it", addr);
		hash_del(&mapping->receive);
		rb_erase(&mapping->node, &mappings);
	}
	spin_unlock_irqrestore(&adapter_lock, flags);
	kfree(mapping);
}

static struct mapping *claim(u64 addr, u32 len, enum dma_data_direction dir, struct holder *holder,
			     u64 until)
{
	struct mapping *mapping = find(addr);

	if (BREACH(!mapping || addr + len > mapping->addr + mapping->len || mapping->dir != dir,
		   "%u bytes at %#llx are used, and are not mapped for that", len, addr))
		return NULL;
	mapping->holder = holder->serial;
	mapping->until = until;
	return mapping;
}

/* The adapter may use these bytes until the count of @holder has reached @until. */
int dma_claim(u64 addr, u32 len, enum dma_data_direction dir, struct holder *holder, u64 until)
{
	struct mapping *mapping;
	unsigned long flags;

	if (mode == DIRECT)
		return 0;
	spin_lock_irqsave(&adapter_lock, flags);
	mapping = claim(addr, len, dir, holder, until);
	spin_unlock_irqrestore(&adapter_lock, flags);
	return mapping ? 0 : -EFAULT;
}

/* It may write them until dma_received() is given @wr_id. */
int dma_claim_receive(u64 addr, u32 len, struct holder *holder, u64 wr_id)
{
	struct mapping *mapping;
	unsigned long flags;

	if (mode == DIRECT)
		return 0;
	spin_lock_irqsave(&adapter_lock, flags);
	mapping = claim(addr, len, DMA_FROM_DEVICE, holder, U64_MAX);
	if (mapping) {
		mapping->wr_id = wr_id;
		hash_del(&mapping->receive);
		hash_add(receives, &mapping->receive, wr_id);
	}
	spin_unlock_irqrestore(&adapter_lock, flags);
	return mapping ? 0 : -EFAULT;
}

/* Needs adapter_lock. */
void dma_received(u64 wr_id)
{
	struct mapping *mapping;

	hash_for_each_possible(receives, mapping, receive, wr_id) {
		if (mapping->wr_id == wr_id) {
			mapping->until = 0;
			hash_del(&mapping->receive);
			return;
		}
	}
}

/* Gives the kernel address behind @addr. Returns how many of @len bytes are contiguous there. */
u32 dma_resolve(u64 addr, u32 len, u64 *virt)
{
	bool is_p2p = addr - pci_resource_start(pci, MEMORY_BAR) < pci_resource_len(pci, MEMORY_BAR);

	if (mode == IOMMU && !is_p2p) {
		len = min_t(u32, len, PAGE_SIZE - offset_in_page(addr));
		addr = iommu_iova_to_phys(domain, addr);
	}
	*virt = profile->virtual_dma ? addr : (uintptr_t)phys_to_virt(addr);
	return len;
}

/* Whether one DMA segment may be many separate pages. */
bool dma_merges(void)
{
	return mode == IOMMU;
}

static u64 map_single(struct ib_device *dev, void *cpu, size_t size, enum dma_data_direction dir)
{
	dma_addr_t addr;

	if (profile->virtual_dma)
		return (uintptr_t)cpu;
	addr = dma_map_single(&pci->dev, cpu, size, dir);
	/* Not dma_mapping_error(), as the DMA API is to see whether the user calls that. */
	if (addr != DMA_MAPPING_ERROR)
		track(addr, size, dir);
	WARN_ONCE(mode != DIRECT && addr == virt_to_phys(cpu), "the kernel does not use %s\n", dma);
	return addr;
}

static int mapping_error(struct ib_device *dev, u64 addr)
{
	return profile->virtual_dma ? 0 : dma_mapping_error(&pci->dev, addr);
}

static void unmap_single(struct ib_device *dev, u64 addr, size_t size, enum dma_data_direction dir)
{
	if (profile->virtual_dma)
		return;
	untrack(addr);
	dma_unmap_single(&pci->dev, addr, size, dir);
}

static void sync_for_cpu(struct ib_device *dev, u64 addr, size_t size, enum dma_data_direction dir)
{
	if (!profile->virtual_dma)
		dma_sync_single_for_cpu(&pci->dev, addr, size, dir);
}

static void sync_for_device(struct ib_device *dev, u64 addr, size_t size,
			    enum dma_data_direction dir)
{
	if (!profile->virtual_dma)
		dma_sync_single_for_device(&pci->dev, addr, size, dir);
}

static int map_sg(struct ib_device *dev, struct scatterlist *list, int nents,
		  enum dma_data_direction dir)
{
	struct scatterlist *sg;
	int index;

	if (profile->virtual_dma)
		return ib_dma_virt_map_sg(dev, list, nents);
	nents = dma_map_sg(&pci->dev, list, nents, dir);
	for_each_sg(list, sg, nents, index)
		track(sg_dma_address(sg), sg_dma_len(sg), dir);
	return nents;
}

static void unmap_sg(struct ib_device *dev, struct scatterlist *list, int nents,
		     enum dma_data_direction dir)
{
	struct scatterlist *sg;
	int index;

	if (profile->virtual_dma)
		return;
	/* The entries that an IOMMU has merged away are empty. */
	for_each_sg(list, sg, nents, index)
		if (sg_dma_len(sg))
			untrack(sg_dma_address(sg));
	dma_unmap_sg(&pci->dev, list, nents, dir);
}

static struct page *alloc_p2p_page(void)
{
	void *bytes = pci_alloc_p2pmem(pci, PAGE_SIZE);

	return bytes ? virt_to_page(memset(bytes, 0, PAGE_SIZE)) : NULL;
}

static void free_p2p_page(struct page *page)
{
	pci_free_p2pmem(pci, page_address(page), PAGE_SIZE);
}

static int probe(struct pci_dev *found, const struct pci_device_id *id)
{
	int err = pcim_enable_device(found) ?: dma_set_mask(&found->dev, DMA_BIT_MASK(64));

	if (err)
		return err;
	/* As in mlx5_core's set_dma_caps(). */
	dma_set_max_seg_size(&found->dev, SZ_2G);
	set_dev_node(&found->dev, node);
	if (IS_ENABLED(CONFIG_PCI_P2PDMA))
		err = pci_p2pdma_add_resource(found, MEMORY_BAR, 0, 0);
	if (!err)
		pci = found;
	return err;
}

static const struct pci_device_id ids[] = {
	{ PCI_DEVICE(PCI_VENDOR_ID_REDHAT_QUMRANET, 0x1110) },
	{}
};

static struct pci_driver driver = {
	.name = KBUILD_MODNAME,
	.id_table = ids,
	.probe = probe,
	.driver.suppress_bind_attrs = true,
};

int dma_start(struct o2ib_imitation *verbs)
{
	static const char * const modes[] = { "direct", "swiotlb", "iommu" };
	int err;

	mode = match_string(modes, ARRAY_SIZE(modes), dma);
	if (mode < 0 || (mode != DIRECT && profile->virtual_dma))
		return -EINVAL;
	err = pci_register_driver(&driver);
	if (err)
		return err;
	domain = pci ? iommu_get_domain_for_dev(&pci->dev) : NULL;
	if (!pci || (mode == IOMMU && !domain)) {
		dma_stop();
		return -ENODEV;
	}

	verbs->parent = &pci->dev;
	verbs->dma_device = profile->virtual_dma ? NULL : &pci->dev;
	verbs->ib_dma_map_single = map_single;
	verbs->ib_dma_mapping_error = mapping_error;
	verbs->ib_dma_unmap_single = unmap_single;
	verbs->ib_dma_sync_single_for_cpu = sync_for_cpu;
	verbs->ib_dma_sync_single_for_device = sync_for_device;
	verbs->ib_dma_map_sg = map_sg;
	verbs->ib_dma_unmap_sg = unmap_sg;
	verbs->alloc_p2p_page = alloc_p2p_page;
	verbs->free_p2p_page = free_p2p_page;
	return 0;
}

/* The module that used the mappings is gone, so any that is left has leaked. */
void dma_stop(void)
{
	BREACH(!RB_EMPTY_ROOT(&mappings), "a DMA mapping has leaked");
	pci_unregister_driver(&driver);
}
