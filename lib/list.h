/* SPDX-License-Identifier: MIT */
/* A circular, doubly linked list whose nodes live in its members. */
#ifndef PEERDMA_LIST_H
#define PEERDMA_LIST_H

#include <stdbool.h>
#include <stddef.h>

#define container_of(ptr, type, member) ((type *)((char *)(ptr)-offsetof(type, member)))
#define list_for_each(node, head) \
	for (struct list *node = (head)->next; node != (head); node = node->next)
/* The body may move or free the node. */
#define list_for_each_safe(node, head)                                                  \
	for (struct list *node = (head)->next, *following = node->next; node != (head); \
	     node = following, following = node->next)

struct list {
	struct list *prev, *next;
};

static inline void list_init(struct list *head)
{
	head->prev = head;
	head->next = head;
}

static inline bool list_empty(const struct list *head)
{
	return head->next == head;
}

static inline void list_append(struct list *head, struct list *node)
{
	node->prev = head->prev;
	node->next = head;
	head->prev->next = node;
	head->prev = node;
}

/* Harmless for a node that is on no list. */
static inline void list_remove(struct list *node)
{
	node->prev->next = node->next;
	node->next->prev = node->prev;
	list_init(node);
}

static inline void list_move_tail(struct list *head, struct list *node)
{
	list_remove(node);
	list_append(head, node);
}

#endif
