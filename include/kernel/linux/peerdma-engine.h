/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _LINUX_PEERDMA_ENGINE_H
#define _LINUX_PEERDMA_ENGINE_H

#include <linux/hrtimer.h>
#include <linux/peerdma.h>
#include <linux/spinlock.h>

struct pci_dev;
struct peerdma_engine;

/**
 * DOC: What drivers of DMA engines share
 *
 * An engine that takes descriptors in order and counts the finished ones needs only its registers,
 * as a struct peerdma_engine_ops. peerdma then supplies the queue hooks, dropping, the accounts,
 * the interrupts of the card's logic, polling and the watch for a dead card.
 *
 * A driver whose engine can do more writes the queue hooks itself, and can still use the watch and
 * the poller.
 *
 * Each cause of interrupts has a line, which is a bit in a 32-bit mask.
 */

/**
 * peerdma_pci_is_master() - whether a function is there, and may use the bus; any context
 * @pdev: the function
 *
 * Return: false if it reads all ones, or if a new bitstream has blanked its configuration space.
 */
bool peerdma_pci_is_master(struct pci_dev *pdev);

/**
 * struct peerdma_watch_ops - how to look at a card; all run in a timer's interrupt
 * @active: The lines that are in use. With @urgent, only those for which somebody waits. May take
 *	no lock.
 * @pending: Those of @lines that have a cause to interrupt.
 * @serve: Do what the interrupt handler does for @pending. The other lines in @lines have no
 *	interrupt on its way, so a channel among them may be served too.
 * @is_alive: If not, log why; the device is then fenced.
 */
struct peerdma_watch_ops {
	u32 (*active)(void *priv, bool urgent);
	u32 (*pending)(void *priv, u32 lines);
	void (*serve)(void *priv, u32 lines, u32 pending);
	bool (*is_alive)(void *priv);
};

/**
 * struct peerdma_watch - tells a quiet source from a dead card and from missing interrupts
 *
 * It looks four times a second while a line is active, and polls lines whose interrupts do not
 * arrive. A driver embeds it, and touches no field.
 */
struct peerdma_watch {
	/* private: */
	const struct peerdma_watch_ops *ops;
	void *priv;
	struct peerdma_device *const *dev;
	struct hrtimer timer;
	ktime_t checked;		/* when the card was last found alive */

	spinlock_t lock;		/* what follows; inside the driver's locks */
	bool armed;
	bool ended;
	u32 heard;			/* lines that have interrupted since the last look began */
	u32 suspected;			/* those that were pending at that look */
	u32 polled;			/* and those that still were at the next */
};

/**
 * peerdma_watch_init() - prepare a watch, before the interrupts are requested
 * @watch: the watch
 * @ops: must outlive it
 * @priv: for the hooks
 * @dev: the device's @store_at
 */
void peerdma_watch_init(struct peerdma_watch *watch, const struct peerdma_watch_ops *ops, void *priv,
			struct peerdma_device *const *dev);

/**
 * peerdma_watch_start() - say that a line has become active; any context
 * @watch: the watch
 */
void peerdma_watch_start(struct peerdma_watch *watch);

/**
 * peerdma_watch_heard() - say that an interrupt has come; any context
 * @watch: the watch
 * @lines: that may have sent it
 */
void peerdma_watch_heard(struct peerdma_watch *watch, u32 lines);

/**
 * peerdma_watch_end() - stop for good, before the device is unregistered
 * @watch: the watch
 */
void peerdma_watch_end(struct peerdma_watch *watch);

/**
 * struct peerdma_poller - serves a channel by a timer, at a high frame rate or on request
 * @frames: the driver adds each frame that ends
 * @fast: the timer or a program has taken the place of the channel's interrupt; clear it at each start
 *
 * The channel's lock guards it.
 */
struct peerdma_poller {
	unsigned int frames;
	bool fast;
	/* private: */
	void (*serve)(struct peerdma_poller *poller);
	struct hrtimer timer;
	ktime_t served;
	u64 lent_until;
};

#define PEERDMA_POLL_NS (100 * NSEC_PER_USEC)

/**
 * peerdma_poller_init() - prepare a poller, which is cancelled when the driver is unbound
 * @poller: the poller
 * @dev: the card
 * @serve: runs in the timer's interrupt
 *
 * Return: 0 or -ENOMEM.
 */
int peerdma_poller_init(struct peerdma_poller *poller, struct device *dev,
			void (*serve)(struct peerdma_poller *poller));

/**
 * peerdma_poller_lend() - before a service for the queue_poll hook
 * @poller: the poller
 * @queue: the hook's
 *
 * The program takes the place of both interrupt and timer, until it has ceased to poll. A queue that
 * drops keeps them, because it must count frames however late the program is.
 */
void peerdma_poller_lend(struct peerdma_poller *poller, struct peerdma_queue *queue);

/**
 * peerdma_poller_update() - after each service, choose between the interrupt and the timer
 * @poller: the poller
 * @ahead: the frames that a running engine has descriptors for; 0 for one that does not run
 * @within_ns: when to serve again whatever the rate; or 0
 *
 * Return: whether @fast has changed, so that the driver must mask or unmask the interrupt.
 */
bool peerdma_poller_update(struct peerdma_poller *poller, unsigned int ahead, u64 within_ns);

/**
 * struct peerdma_engine_ops - the registers of a card's capture engines
 * @push: Add a descriptor for up to @length bytes, which interrupts if @ends_frame and it takes them
 *	all. Return how many it takes; or 0 to be asked again soon; or an error that ends the stream.
 *	Addresses and lengths are multiples of the alignment, and must stay so.
 * @start: Run the engine, which has its first descriptors. @memory spans the addresses that it will
 *	be given, as far as they are known. Return 0 or an error for the program.
 * @count: The descriptors finished since @clear, whose data must have arrived when this returns.
 * @stop: Tell the engine to stop, and answer as the stop hook of struct peerdma_device_ops does,
 *	but never PEERDMA_STOP_WAITING.
 * @clear: Take all descriptors from an idle engine, and zero its count.
 * @set_interrupts: Let these lines interrupt, and no others. Events of the others may be lost.
 * @reset: Optional. Silence all else that can use the bus, and set the card up. May sleep.
 * @answers: Optional. Whether the card's registers are as the driver has left them.
 * @access_register: Optional. As in struct peerdma_device_ops.
 *
 * All but @reset and @access_register run with interrupts off. The first five never overlap for one
 * channel.
 */
struct peerdma_engine_ops {
	int (*push)(void *priv, unsigned int channel, u64 address, u32 length, bool ends_frame);
	int (*start)(void *priv, unsigned int channel, const struct peerdma_span *memory);
	u32 (*count)(void *priv, unsigned int channel);
	int (*stop)(void *priv, unsigned int channel);
	void (*clear)(void *priv, unsigned int channel);
	void (*set_interrupts)(void *priv, u32 lines);
	void (*reset)(void *priv);
	bool (*answers)(void *priv);
	int (*access_register)(void *priv, unsigned int bar, u64 offset, u32 *value, bool write);
};

/**
 * struct peerdma_engine_desc - a card with such engines; 0 is each default
 * @ops: its registers
 * @name: as in struct peerdma_device_desc
 * @bars: likewise
 * @channels: how many engines
 * @lines: the number of each one's line
 * @user_lines: the lines of the card's logic, which programs can wait for by their numbers
 * @depth: how many descriptors an engine holds; 2 at least
 * @alignment: a power of two that divides each address and length
 */
struct peerdma_engine_desc {
	const struct peerdma_engine_ops *ops;
	const char *name;
	unsigned int bars;
	unsigned int channels;
	const u8 *lines;
	u32 user_lines;
	unsigned int depth;
	unsigned int alignment;
};

/**
 * peerdma_engine_alloc() - prepare a card's engines, before its interrupts are requested
 * @pdev: the function, with its DMA mask set
 * @desc: is copied
 * @priv: for the hooks, none of which runs yet
 *
 * Return: what lasts until the driver is unbound, or an ERR_PTR().
 */
struct peerdma_engine *peerdma_engine_alloc(struct pci_dev *pdev,
					    const struct peerdma_engine_desc *desc, void *priv);

/**
 * peerdma_engine_register() - stop the engines, turn bus mastering on, and make the device's node
 * @engine: the card's
 *
 * Return: 0, -EBUSY or -EIO if an engine does not stop, or as peerdma_register_device().
 */
int peerdma_engine_register(struct peerdma_engine *engine);

/**
 * peerdma_engine_unregister() - end all streams and silence the card, in the driver's remove
 * @engine: the card's
 */
void peerdma_engine_unregister(struct peerdma_engine *engine);

/**
 * peerdma_engine_interrupt() - serve an interrupt that the driver has acknowledged
 * @engine: the card's
 * @lines: that may have sent it
 * @held: those among them that are known to be a level, which is still high
 */
void peerdma_engine_interrupt(struct peerdma_engine *engine, u32 lines, u32 held);

#endif
