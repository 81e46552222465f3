// SPDX-License-Identifier: GPL-2.0
/*
 * The card has no directory of its registers, so peerdma bind gives the driver a map for each PCI
 * address before it binds the card. It writes lines to the driver's attribute `maps`, with all
 * numbers in hexadecimal:
 *
 *	card ADDRESS ADDRESS_BITS
 *	identifier OFFSET TEXT
 *	irq KIND ENABLE CLEAR PENDING MSIX_TABLE USER_LINES
 *	channel BASE LINE SYNC_BYPASS SYNC_MODE		(one for each writer)
 *	switch OFFSET					(any number, as is the next)
 *	user START END
 *
 * Reading the attribute gives a line for each address, with why its last map was refused. A map
 * that is refused does not replace the one that the card last ran with.
 */
#include <linux/module.h>
#include <linux/slab.h>

#include "litepcie.h"

struct entry {
	struct list_head node;
	char address[16];
	struct litepcie_map *offered;
	struct litepcie_map *accepted;
	char problem[LITEPCIE_PROBLEM_SIZE];
};

static DEFINE_MUTEX(entries_lock);
static LIST_HEAD(entries);

static struct entry *find_entry(const char *address)
{
	struct entry *entry;

	list_for_each_entry(entry, &entries, node)
		if (!strcmp(entry->address, address))
			return entry;
	return NULL;
}

static bool parse_line(const char *line, struct litepcie_map *map, char *address)
{
	u32 a, b, c, d;

	if (sscanf(line, "card %15s %x", address, &map->address_bits) == 2)
		return map->address_bits == 32 || map->address_bits == 64;
	if (sscanf(line, "identifier %x %256s", &map->identifier_at, map->identifier) == 2)
		return true;
	if (sscanf(line, "irq %x %x %x %x %x %x", &a, &map->irq_enable, &map->irq_clear,
		   &map->irq_pending, &map->msix_table, &map->user_lines) == 6) {
		map->irq = a;
		return a <= LITEPCIE_MSIX;
	}
	if (sscanf(line, "channel %x %x %x %x", &a, &b, &c, &d) == 4 &&
	    map->nr_channels < ARRAY_SIZE(map->channels)) {
		map->lines[map->nr_channels] = b;
		map->channels[map->nr_channels++] = (typeof(*map->channels)) { a, c, d };
		return b < LITEPCIE_LINES;
	}
	if (sscanf(line, "switch %x", &a) == 1 && map->nr_switches < ARRAY_SIZE(map->switches)) {
		map->switches[map->nr_switches++] = a;
		return true;
	}
	if (sscanf(line, "user %x %x", &a, &b) == 2 && map->nr_ranges < ARRAY_SIZE(map->ranges)) {
		map->ranges[map->nr_ranges++] = (typeof(*map->ranges)) { a, b };
		return a < b;
	}
	return !*line;
}

static int parse(const char *text, struct litepcie_map *map, char *address)
{
	char *copy = kstrdup(text, GFP_KERNEL), *rest = copy;
	bool valid = true;

	if (!copy)
		return -ENOMEM;
	while (valid && rest)
		valid = parse_line(strsep(&rest, "\n"), map, address);
	kfree(copy);
	return valid && map->address_bits && map->nr_channels ? 0 : -EINVAL;
}

static ssize_t maps_store(struct device_driver *driver, const char *text, size_t size)
{
	struct litepcie_map *map = kzalloc(sizeof(*map), GFP_KERNEL);
	struct entry *fresh = kzalloc(sizeof(*fresh), GFP_KERNEL), *entry;
	int err = map && fresh ? parse(text, map, fresh->address) : -ENOMEM;

	if (!err) {
		mutex_lock(&entries_lock);
		entry = find_entry(fresh->address);
		if (!entry) {
			swap(entry, fresh);
			list_add_tail(&entry->node, &entries);
		}
		swap(entry->offered, map);
		entry->problem[0] = '\0';
		mutex_unlock(&entries_lock);
	}
	kfree(fresh);
	kfree(map);
	return err ?: size;
}

static ssize_t maps_show(struct device_driver *driver, char *text)
{
	struct entry *entry;
	int size = 0;

	mutex_lock(&entries_lock);
	list_for_each_entry(entry, &entries, node)
		size += scnprintf(text + size, PAGE_SIZE - size, "%s %s\n", entry->address,
				  entry->problem);
	mutex_unlock(&entries_lock);
	return size;
}
static DRIVER_ATTR_RW(maps);

static struct attribute *litepcie_driver_attrs[] = { &driver_attr_maps.attr, NULL };

static const struct attribute_group litepcie_driver_group = {
	.attrs = litepcie_driver_attrs,
};

const struct attribute_group *litepcie_driver_groups[] = { &litepcie_driver_group, NULL };

static int try_map(struct entry *entry, struct litepcie_card *card,
		   int (*probe)(struct litepcie_card *card))
{
	int err;

	card->map = *(entry->offered ?: entry->accepted);
	card->problem = entry->problem;
	entry->problem[0] = '\0';
	err = probe(card);
	if (err && *entry->problem)
		dev_err(&card->pdev->dev, "refused: %s\n", entry->problem);

	if (!err && entry->offered)
		swap(entry->accepted, entry->offered);
	kfree(entry->offered);
	entry->offered = NULL;
	return err;
}

/* Call @probe with the map that was last offered for the card, or else the one last accepted. */
int litepcie_with_map(struct litepcie_card *card, int (*probe)(struct litepcie_card *card))
{
	struct entry *entry;
	int err;

	mutex_lock(&entries_lock);
	entry = find_entry(pci_name(card->pdev));
	if (entry && (entry->offered || entry->accepted))
		err = try_map(entry, card, probe);
	else
		err = dev_err_probe(&card->pdev->dev, -ENODEV,
				    "no CSR map; use peerdma bind with --driver litepcie --csr FILE\n");
	mutex_unlock(&entries_lock);
	return err;
}

void litepcie_forget_maps(void)
{
	struct entry *entry, *next;

	list_for_each_entry_safe(entry, next, &entries, node) {
		kfree(entry->offered);
		kfree(entry->accepted);
		kfree(entry);
	}
}
