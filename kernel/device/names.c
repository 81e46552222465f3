// SPDX-License-Identifier: GPL-2.0
/*
 * The names of devices. A device gets the name that was chosen for its PCI address, or else its
 * driver's stem and the lowest number that is neither in use nor chosen.
 */
#include <linux/ctype.h>
#include <linux/moduleparam.h>

#include "device/device.h"

#define PREFIX "peerdma-"
#define MAX_CHOICES 64

struct choice {
	char address[20];		/* empty if this entry is free */
	char name[PD_MAX_NAME + 1];
};

static DEFINE_MUTEX(names_lock);
static LIST_HEAD(named);
static struct choice choices[MAX_CHOICES];

#define for_each_choice(choice) for (choice = choices; choice < choices + MAX_CHOICES; choice++)

static struct choice *choice_for(const char *address)
{
	struct choice *choice;

	for_each_choice(choice)
		if (!strcmp(choice->address, address))
			return choice;
	return NULL;
}

static struct choice *choice_of(const char *name)
{
	struct choice *choice;

	for_each_choice(choice)
		if (*choice->address && !strcmp(choice->name, name))
			return choice;
	return NULL;
}

static bool is_in_use(const char *name)
{
	struct peerdma_device *dev;

	list_for_each_entry(dev, &named, name_node)
		if (!strcmp(dev_name(&dev->class_dev) + strlen(PREFIX), name))
			return true;
	return false;
}

int pd_name_device(struct peerdma_device *dev, const char *stem)
{
	char name[PD_MAX_NAME + sizeof("4294967295")];
	const struct choice *choice;
	unsigned int number = 0;
	int err;

	mutex_lock(&names_lock);
	choice = choice_for(pci_name(dev->pdev));
	if (choice && !is_in_use(choice->name)) {
		strscpy(name, choice->name, sizeof(name));
	} else {
		do
			snprintf(name, sizeof(name), "%s%u", stem, number++);
		while (is_in_use(name) || choice_of(name));
	}
	err = dev_set_name(&dev->class_dev, PREFIX "%s", name);
	if (!err)
		list_add_tail(&dev->name_node, &named);
	mutex_unlock(&names_lock);
	return err;
}

void pd_name_release(struct peerdma_device *dev)
{
	mutex_lock(&names_lock);
	list_del(&dev->name_node);
	mutex_unlock(&names_lock);
}

static bool is_valid(const char *name)
{
	if (strlen(name) > PD_MAX_NAME || (*name && !isalpha(*name)))
		return false;
	while (isascii(*name) && (isalnum(*name) || *name == '_' || *name == '-'))
		name++;
	return !*name;
}

/* Takes ADDRESS=NAME, for the next time that the device is bound. An empty name forgets the choice. */
static int set_name(const char *text, const struct kernel_param *param)
{
	char line[sizeof(struct choice) + 1], *name, *address;
	struct choice *choice, *rival;
	int err = 0;

	if (strscpy(line, text, sizeof(line)) < 0)
		return -EINVAL;
	name = strim(line);
	address = strsep(&name, "=");
	if (!name || !*address || strlen(address) >= sizeof(choice->address) || !is_valid(name))
		return -EINVAL;

	mutex_lock(&names_lock);
	choice = choice_for(address) ?: choice_for("");
	rival = choice_of(name);
	if (rival && rival != choice) {
		err = -EEXIST;
	} else if (!choice) {
		err = -ENOSPC;
	} else {
		strscpy(choice->address, *name ? address : "", sizeof(choice->address));
		strscpy(choice->name, name, sizeof(choice->name));
	}
	mutex_unlock(&names_lock);
	return err;
}

static int get_names(char *text, const struct kernel_param *param)
{
	const struct choice *choice;
	int length = 0;

	mutex_lock(&names_lock);
	for_each_choice(choice)
		if (*choice->address)
			length += scnprintf(text + length, PAGE_SIZE - length, "%s=%s\n",
					    choice->address, choice->name);
	mutex_unlock(&names_lock);
	return length;
}

static const struct kernel_param_ops names_ops = {
	.set = set_name,
	.get = get_names,
};
module_param_cb(name, &names_ops, NULL, 0644);
MODULE_PARM_DESC(name, "A device's name, as in 0000:03:00.0=camera; peerdma bind --name sets this");
