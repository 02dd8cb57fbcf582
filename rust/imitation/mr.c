// SPDX-License-Identifier: GPL-2.0
/*
 * Fast-registration memory regions. One holds its DMA mappings from when its
 * registration is posted until it is known to be invalid.
 */

#include <linux/mutex.h>
#include <linux/slab.h>

#include "adapter.h"

/* Twice the pages that an MR of rxe has, as a segment may start within a page. */
#define MAX_PIECES 1024

struct mr {
	/* Its @done is @loads, or one less while the MR is valid. */
	struct holder holder;
	struct hlist_node link;
	struct ib_mr *real;
	u64 loads;
	/* The key that rxe knows it by. */
	u32 posted_key;
};

static DEFINE_HASHTABLE(mrs, 10);
static struct scatterlist pieces[MAX_PIECES];
static DEFINE_MUTEX(pieces_lock);

static struct mr *find(struct ib_device *dev, u32 key)
{
	struct mr *mr;

	hash_for_each_possible(mrs, mr, link, key >> 8)
		if (mr->posted_key >> 8 == key >> 8 && mr->real->device == dev)
			return mr;
	return NULL;
}

/* Both mlx5_ib_alloc_mr() and destroy_mkey() wait for the firmware. */
static void run_firmware_command(void)
{
	might_sleep();
	BREACH(is_poller(), "an MR is made or destroyed while completions wait");
}

static struct ib_mr *alloc_mr(struct ib_pd *pd, enum ib_mr_type type, u32 pages)
{
	struct ib_mr *real;
	struct mr *mr;

	run_firmware_command();
	if (READ_ONCE(device_has_failed))
		return ERR_PTR(-EIO);
	if (pages > profile->mr_pages)
		return ERR_PTR(-EINVAL);
	mr = kzalloc_obj(*mr, GFP_KERNEL);
	if (!mr)
		return ERR_PTR(-ENOMEM);
	real = ib_alloc_mr(pd, type, pages);
	if (IS_ERR(real)) {
		kfree(mr);
		return real;
	}

	mr->real = real;
	mr->posted_key = real->rkey;
	spin_lock_irq(&adapter_lock);
	holder_add(&mr->holder);
	hash_add(mrs, &mr->link, real->rkey >> 8);
	spin_unlock_irq(&adapter_lock);
	return real;
}

static int dereg_mr(struct ib_mr *real)
{
	struct mr *mr;

	run_firmware_command();
	spin_lock_irq(&adapter_lock);
	mr = find(real->device, real->rkey);
	holder_remove(&mr->holder);
	hash_del(&mr->link);
	spin_unlock_irq(&adapter_lock);
	kfree(mr);
	return ib_dereg_mr(real);
}

/* Adds the kernel addresses of @sg to the @count pieces. Returns how many there are then. */
static int add_pieces(struct scatterlist *sg, int count)
{
	u64 addr = sg_dma_address(sg), virt;
	u32 left = sg_dma_len(sg), len;

	for (; left; addr += len, left -= len, count++) {
		if (count == MAX_PIECES)
			return -ENOMEM;
		len = dma_resolve(addr, left, &virt);
		sg_dma_address(&pieces[count]) = virt;
		sg_dma_len(&pieces[count]) = len;
	}
	return count;
}

/* A piece keeps its offset in the page, so rxe finds the gaps that the adapter would. */
static int map_mr_sg(struct ib_mr *real, struct scatterlist *list, int nents, unsigned int *offset,
		     unsigned int page_size)
{
	struct scatterlist *sg;
	int count = 0, index;
	struct mr *mr;
	u64 bytes = 0;

	spin_lock_irq(&adapter_lock);
	mr = find(real->device, real->rkey);
	BREACH(mr->holder.done != mr->loads, "an MR is loaded while it is valid");
	mr->holder.done = ++mr->loads;
	spin_unlock_irq(&adapter_lock);

	mutex_lock(&pieces_lock);
	for_each_sg(list, sg, nents, index) {
		count = dma_claim(sg_dma_address(sg), sg_dma_len(sg), DMA_FROM_DEVICE, &mr->holder,
				  mr->loads) ?: add_pieces(sg, count);
		if (count < 0)
			break;
	}
	if (count > 0)
		count = ib_map_mr_sg(real, pieces, count, offset, page_size);
	mutex_unlock(&pieces_lock);
	if (count < 0)
		return count;

	for_each_sg(list, sg, nents, index) {
		bytes += sg_dma_len(sg);
		if (bytes > real->length)
			break;
	}
	return index;
}

/* A registration under @key is being posted. Returns the key that the MR had. */
u32 mr_register(struct ib_mr *real, u32 key)
{
	unsigned long flags;
	struct mr *mr;

	spin_lock_irqsave(&adapter_lock, flags);
	mr = find(real->device, key);
	BREACH(mr->holder.done != mr->loads, "an MR is registered while it is valid");
	mr->holder.done = mr->loads - 1;
	swap(mr->posted_key, key);
	spin_unlock_irqrestore(&adapter_lock, flags);
	return key;
}

/* Needs adapter_lock. */
void mr_invalidated(struct ib_device *dev, u32 key)
{
	struct mr *mr = find(dev, key);

	if (mr && mr->posted_key == key)
		mr->holder.done = mr->loads;
}

void mr_provide(struct o2ib_imitation *verbs)
{
	sg_init_table(pieces, MAX_PIECES);
	verbs->ib_alloc_mr = alloc_mr;
	verbs->ib_map_mr_sg = map_mr_sg;
	verbs->ib_dereg_mr = dereg_mr;
}
