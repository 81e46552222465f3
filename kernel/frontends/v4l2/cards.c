// SPDX-License-Identifier: GPL-2.0
/*
 * Which channels have nodes. peerdma video writes the module's parameters. A choice is kept by PCI
 * address, so its node comes back whenever the card does.
 */
#include <linux/module.h>

#include "video.h"

#define ADDRESS_SIZE 20

struct choice {
	struct list_head list;
	char address[ADDRESS_SIZE];
	struct vid_config config;
};

struct workqueue_struct *vid_wq;

/* For both lists, and each card's nodes. It is taken outside a node's lock. */
static DEFINE_MUTEX(cards_lock);
static LIST_HEAD(cards);
static LIST_HEAD(choices);

static struct vid_card *card_at(const char *address)
{
	struct vid_card *card;

	list_for_each_entry(card, &cards, list)
		if (!strcmp(dev_name(vid_function(card)), address))
			return card;
	return NULL;
}

static struct vid_node *node_of(struct vid_card *card, u32 channel)
{
	struct vid_node *node;

	list_for_each_entry(node, &card->nodes, list)
		if (node->config.channel == channel)
			return node;
	return NULL;
}

static struct choice *choice_for(const char *address, u32 channel)
{
	struct choice *choice;

	list_for_each_entry(choice, &choices, list)
		if (choice->config.channel == channel && !strcmp(choice->address, address))
			return choice;
	return NULL;
}

/* Remove a channel's choice, and its node if the card is there. */
static int forget(struct choice *choice, bool force)
{
	struct vid_card *card = card_at(choice->address);
	struct vid_node *node = card ? node_of(card, choice->config.channel) : NULL;

	if (node && !force && READ_ONCE(node->vb2.owner))
		return -EBUSY;
	if (node)
		vid_node_destroy(node);
	list_del(&choice->list);
	kfree(choice);
	return 0;
}

static int choose(const struct choice *wanted, bool force)
{
	struct choice *choice = choice_for(wanted->address, wanted->config.channel);
	struct vid_card *card = card_at(wanted->address);
	int err;

	if (!card)
		return -ENODEV;
	if (choice && node_of(card, choice->config.channel) &&
	    !memcmp(&choice->config, &wanted->config, sizeof(choice->config)))
		return 0;
	err = vid_stream_try(card, &wanted->config) ?: choice ? forget(choice, force) : 0;
	if (err)
		return err;

	choice = kmemdup(wanted, sizeof(*wanted), GFP_KERNEL);
	err = choice ? PTR_ERR_OR_ZERO(vid_node_create(card, &choice->config)) : -ENOMEM;
	if (err)
		kfree(choice);
	else
		list_add_tail(&choice->list, &choices);
	return err;
}

/* Takes ADDRESS CHANNEL FORCE FOURCC WIDTH HEIGHT PITCH COLORSPACE SECONDS/FRAMES DROPS. */
static int set_add(const char *text, const struct kernel_param *param)
{
	struct choice wanted = {};
	struct vid_config *c = &wanted.config;
	u32 force;
	int err;

	if (sscanf(text, "%19s %u %u %x %u %u %u %u %u/%u %u", wanted.address, &c->channel, &force,
		   &c->fourcc, &c->width, &c->height, &c->pitch, &c->colorspace,
		   &c->interval.numerator, &c->interval.denominator, &c->drops) != 11)
		return -EINVAL;
	if (!c->width || !c->height || c->pitch < c->width ||
	    !c->interval.numerator != !c->interval.denominator)
		return -EINVAL;
	if ((u64)c->pitch * c->height > SZ_1G)
		return -E2BIG;

	mutex_lock(&cards_lock);
	err = choose(&wanted, force);
	mutex_unlock(&cards_lock);
	return err;
}

/* Takes ADDRESS CHANNEL FORCE. */
static int set_remove(const char *text, const struct kernel_param *param)
{
	char address[ADDRESS_SIZE];
	struct choice *choice;
	u32 channel, force;
	int err;

	if (sscanf(text, "%19s %u %u", address, &channel, &force) != 3)
		return -EINVAL;

	mutex_lock(&cards_lock);
	choice = choice_for(address, channel);
	err = choice ? forget(choice, force) : -ENXIO;
	mutex_unlock(&cards_lock);
	return err;
}

module_param_call(add, set_add, NULL, NULL, 0200);
MODULE_PARM_DESC(add, "Makes a node; for peerdma video");
module_param_call(remove, set_remove, NULL, NULL, 0200);
MODULE_PARM_DESC(remove, "Removes a node; for peerdma video");

static void card_free(struct v4l2_device *v4l2)
{
	struct vid_card *card = container_of(v4l2, struct vid_card, v4l2);

	v4l2_device_unregister(v4l2);
	put_device(peerdma_device_class_dev(card->dev));
	kfree(card);
}

static void restore_nodes(struct vid_card *card)
{
	struct choice *choice;
	int err;

	list_for_each_entry(choice, &choices, list) {
		if (card_at(choice->address) != card)
			continue;
		err = choice->config.channel < peerdma_device_describe(card->dev)->capture_channels ?
		      PTR_ERR_OR_ZERO(vid_node_create(card, &choice->config)) : -ECHRNG;
		if (err)
			dev_err(vid_function(card), "cannot make the video node of channel %u: error %d\n",
				choice->config.channel, err);
	}
}

static void add_card(struct peerdma_device *dev)
{
	struct device *class_dev = peerdma_device_class_dev(dev);
	struct vid_card *card;

	if (peerdma_device_describe(dev)->memory_mapped)
		return;
	card = kzalloc(sizeof(*card), GFP_KERNEL);
	if (!card)
		return;

	/* With no device, V4L2 leaves the driver's data alone. */
	strscpy(card->v4l2.name, dev_name(class_dev), sizeof(card->v4l2.name));
	if (v4l2_device_register(NULL, &card->v4l2)) {
		kfree(card);
		return;
	}
	card->v4l2.release = card_free;
	card->dev = dev;
	INIT_LIST_HEAD(&card->nodes);
	get_device(class_dev);

	mutex_lock(&cards_lock);
	list_add_tail(&card->list, &cards);
	restore_nodes(card);
	mutex_unlock(&cards_lock);
}

static void remove_card(struct peerdma_device *dev)
{
	struct vid_card *card;

	mutex_lock(&cards_lock);
	list_for_each_entry(card, &cards, list) {
		if (card->dev != dev)
			continue;
		while (!list_empty(&card->nodes))
			vid_node_destroy(list_first_entry(&card->nodes, struct vid_node, list));
		list_del(&card->list);
		v4l2_device_put(&card->v4l2);
		break;
	}
	mutex_unlock(&cards_lock);
}

static struct peerdma_frontend frontend = {
	.add = add_card,
	.remove = remove_card,
};

static int __init vid_init(void)
{
	vid_wq = alloc_workqueue(KBUILD_MODNAME, WQ_UNBOUND, 0);
	if (!vid_wq)
		return -ENOMEM;
	peerdma_register_frontend(&frontend);
	return 0;
}
module_init(vid_init);

static void __exit vid_exit(void)
{
	peerdma_unregister_frontend(&frontend);

	mutex_lock(&cards_lock);
	while (!list_empty(&choices))
		forget(list_first_entry(&choices, struct choice, list), true);
	mutex_unlock(&cards_lock);
	destroy_workqueue(vid_wq);
}
module_exit(vid_exit);

MODULE_DESCRIPTION("V4L2 capture nodes for the cards under peerdma");
MODULE_LICENSE("GPL");
