// SPDX-License-Identifier: GPL-2.0
/* The kinds of memory that can be pinned. A new source needs a file of its own, and a line here. */
#include "sources/table.h"

static const struct pd_source *const sources[] = {
	&pd_host_source,
	&pd_nvidia_source,
	&pd_dmabuf_source,
};

/* Returns NULL for an unknown type. */
const struct pd_source *pd_source_of_type(enum peerdma_source type)
{
	unsigned int i;

	for (i = 0; i < ARRAY_SIZE(sources); i++)
		if (sources[i]->type == type)
			return sources[i];
	return NULL;
}

/* For an address of the current process. GPU memory has no page there. May return an ERR_PTR(). */
const struct pd_source *pd_source_of_address(u64 address)
{
	struct page *page;
	int got = get_user_pages_fast(address & PAGE_MASK, 1, 0, &page);

	if (got == -ENOMEM)
		return ERR_PTR(got);
	if (got != 1)
		return &pd_nvidia_source;
	put_page(page);
	return &pd_host_source;
}

const struct pd_source *pd_source_of_dmabufs(void)
{
	return &pd_dmabuf_source;
}

/* It is not in the table, so no program can ask for it. */
const struct pd_source *pd_source_of_kernel_memory(void)
{
	return &pd_kernel_source;
}

void pd_sources_reap(void)
{
	unsigned int i;

	for (i = 0; i < ARRAY_SIZE(sources); i++)
		if (sources[i]->reap)
			sources[i]->reap();
}

static void exit_first(unsigned int count)
{
	while (count--)
		if (sources[count]->exit)
			sources[count]->exit();
}

int __init pd_sources_init(void)
{
	unsigned int i;

	for (i = 0; i < ARRAY_SIZE(sources); i++) {
		int err = sources[i]->init ? sources[i]->init() : 0;

		if (err) {
			exit_first(i);
			return err;
		}
	}
	return 0;
}

void pd_sources_exit(void)
{
	exit_first(ARRAY_SIZE(sources));
}
