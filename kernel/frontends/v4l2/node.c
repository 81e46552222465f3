// SPDX-License-Identifier: GPL-2.0
/* One /dev/video node: its life, and its ioctls. It has one format, which a program cannot change. */
#include <linux/dma-mapping.h>
#include <linux/module.h>
#include <media/v4l2-fh.h>
#include <media/v4l2-ioctl.h>

#include "video.h"

/* The engines of peerdma's own drivers write in words of this size. */
#define ENGINE_WORD 64

static struct vid_node *to_vid_node(struct video_device *vdev)
{
	return container_of(vdev, struct vid_node, vdev);
}

static struct vid_node *node_of(struct file *file)
{
	return to_vid_node(video_devdata(file));
}

static int query_capabilities(struct file *file, void *fh, struct v4l2_capability *cap)
{
	struct vid_node *node = node_of(file);

	strscpy(cap->driver, "peerdma-v4l2", sizeof(cap->driver));
	strscpy(cap->card, node->vdev.name, sizeof(cap->card));
	snprintf(cap->bus_info, sizeof(cap->bus_info), "PCI:%s", dev_name(vid_function(node->card)));
	return 0;
}

static int enum_format(struct file *file, void *fh, struct v4l2_fmtdesc *desc)
{
	if (desc->index)
		return -EINVAL;
	desc->pixelformat = node_of(file)->config.fourcc;
	/* V4L2 replaces this for each format that it knows. */
	strscpy(desc->description, "Packed pixels", sizeof(desc->description));
	return 0;
}

static int get_format(struct file *file, void *fh, struct v4l2_format *format)
{
	struct vid_node *node = node_of(file);

	format->fmt.pix = (struct v4l2_pix_format) {
		.width = node->config.width,
		.height = node->config.height,
		.pixelformat = node->config.fourcc,
		.field = V4L2_FIELD_NONE,
		.bytesperline = node->config.pitch,
		.sizeimage = node->buffer_size,
		.colorspace = node->config.colorspace,
	};
	return 0;
}

static int enum_size(struct file *file, void *fh, struct v4l2_frmsizeenum *size)
{
	const struct vid_config *config = &node_of(file)->config;

	if (size->index || size->pixel_format != config->fourcc)
		return -EINVAL;
	size->type = V4L2_FRMSIZE_TYPE_DISCRETE;
	size->discrete = (struct v4l2_frmsize_discrete) { config->width, config->height };
	return 0;
}

static int enum_interval(struct file *file, void *fh, struct v4l2_frmivalenum *interval)
{
	const struct vid_config *config = &node_of(file)->config;

	if (interval->index || interval->pixel_format != config->fourcc ||
	    interval->width != config->width || interval->height != config->height)
		return -EINVAL;
	interval->type = V4L2_FRMIVAL_TYPE_DISCRETE;
	interval->discrete = config->interval;
	return 0;
}

static int get_parameters(struct file *file, void *fh, struct v4l2_streamparm *parm)
{
	if (parm->type != V4L2_BUF_TYPE_VIDEO_CAPTURE)
		return -EINVAL;
	parm->parm.capture = (struct v4l2_captureparm) {
		.capability = V4L2_CAP_TIMEPERFRAME,
		.timeperframe = node_of(file)->config.interval,
	};
	return 0;
}

static int enum_input(struct file *file, void *fh, struct v4l2_input *input)
{
	if (input->index)
		return -EINVAL;
	input->type = V4L2_INPUT_TYPE_CAMERA;
	strscpy(input->name, node_of(file)->vdev.name, sizeof(input->name));
	return 0;
}

static int get_input(struct file *file, void *fh, unsigned int *index)
{
	*index = 0;
	return 0;
}

static int set_input(struct file *file, void *fh, unsigned int index)
{
	return index ? -EINVAL : 0;
}

/* videobuf2 frees buffers under a lock that nests in the mmap lock, so the pins go afterwards. */
static int request_buffers(struct file *file, void *fh, struct v4l2_requestbuffers *request)
{
	int err = vb2_ioctl_reqbufs(file, fh, request);

	if (!err)
		WRITE_ONCE(node_of(file)->nr_buffers, request->count);
	vid_pins_drop(node_of(file));
	return err;
}

/*
 * Newer kernels report a limit in a word that older programs require to be zero, Debian 12's
 * v4l2-compliance among them. Without the report the limit is VIDEO_MAX_FRAME, which is ours.
 */
static int create_buffers(struct file *file, void *fh, struct v4l2_create_buffers *create)
{
	int err = vb2_ioctl_create_bufs(file, fh, create);

	if (!err)
		WRITE_ONCE(node_of(file)->nr_buffers, create->index + create->count);
#ifdef V4L2_BUF_CAP_SUPPORTS_MAX_NUM_BUFFERS
	create->capabilities &= ~V4L2_BUF_CAP_SUPPORTS_MAX_NUM_BUFFERS;
	create->max_num_buffers = 0;
#endif
	return err;
}

static int dequeue_buffer(struct file *file, void *fh, struct v4l2_buffer *buffer)
{
	int err = vb2_ioctl_dqbuf(file, fh, buffer);

	return err && !video_is_registered(video_devdata(file)) ? -ENODEV : err;
}

/* A success gives a program its memory back, so it must wait for the engine to let go. */
static int stream_off(struct file *file, void *fh, enum v4l2_buf_type type)
{
	struct vid_node *node = node_of(file);
	int err = vb2_ioctl_streamoff(file, fh, type);

	vid_pins_drop(node);
	return err ?: vid_pins_report_kept(node, file->private_data);
}

static const struct v4l2_ioctl_ops ioctl_ops = {
	.vidioc_querycap = query_capabilities,
	.vidioc_enum_fmt_vid_cap = enum_format,
	.vidioc_g_fmt_vid_cap = get_format,
	.vidioc_s_fmt_vid_cap = get_format,
	.vidioc_try_fmt_vid_cap = get_format,
	.vidioc_enum_framesizes = enum_size,
	.vidioc_enum_frameintervals = enum_interval,
	.vidioc_g_parm = get_parameters,
	.vidioc_s_parm = get_parameters,
	.vidioc_enum_input = enum_input,
	.vidioc_g_input = get_input,
	.vidioc_s_input = set_input,
	.vidioc_reqbufs = request_buffers,
	.vidioc_create_bufs = create_buffers,
	.vidioc_querybuf = vb2_ioctl_querybuf,
	.vidioc_expbuf = vb2_ioctl_expbuf,
	.vidioc_prepare_buf = vb2_ioctl_prepare_buf,
	.vidioc_qbuf = vb2_ioctl_qbuf,
	.vidioc_dqbuf = dequeue_buffer,
	.vidioc_streamon = vb2_ioctl_streamon,
	.vidioc_streamoff = stream_off,
};

static void release_buffers(struct vid_node *node)
{
	vb2_queue_release(&node->vb2);
	node->vb2.owner = NULL;
	vid_pins_drop(node);
}

static int release_file(struct file *file)
{
	struct vid_node *node = node_of(file);

	mutex_lock(&node->lock);
	if (node->vb2.owner == file->private_data)
		release_buffers(node);
	mutex_unlock(&node->lock);
	vid_pins_await_kept(node, file->private_data);
	return v4l2_fh_release(file);
}

/* Linux 5.10's videobuf2 leaves this out for an epoll that asks for its events only later. */
static __poll_t poll_file(struct file *file, poll_table *wait)
{
	poll_wait(file, &node_of(file)->vb2.done_wq, wait);
	return vb2_fop_poll(file, wait);
}

static const struct v4l2_file_operations file_ops = {
	.owner = THIS_MODULE,
	.open = v4l2_fh_open,
	.release = release_file,
	.unlocked_ioctl = video_ioctl2,
	.poll = poll_file,
	.mmap = vb2_fop_mmap,
};

static ssize_t channel_show(struct device *dev, struct device_attribute *attr, char *buf)
{
	return sysfs_emit(buf, "%u\n", to_vid_node(to_video_device(dev))->config.channel);
}
static DEVICE_ATTR_RO(channel);

static struct attribute *node_attrs[] = {
	&dev_attr_channel.attr,
	NULL
};
ATTRIBUTE_GROUPS(node);

static void node_free(struct video_device *vdev)
{
	struct vid_node *node = to_vid_node(vdev);

	mutex_destroy(&node->lock);
	kfree(node);
}

static int publish_node(struct vid_node *node)
{
	struct device *parent = peerdma_device_class_dev(node->card->dev);
	struct video_device *vdev = &node->vdev;

	snprintf(vdev->name, sizeof(vdev->name), "%.20s channel %u",
		 strchr(dev_name(parent), '-') + 1, node->config.channel);
	vdev->v4l2_dev = &node->card->v4l2;
	/* udev then sets the card's node up first, and can copy its permissions. */
	vdev->dev_parent = parent;
	vdev->dev.groups = node_groups;
	vdev->device_caps = V4L2_CAP_VIDEO_CAPTURE | V4L2_CAP_STREAMING;
	vdev->fops = &file_ops;
	vdev->ioctl_ops = &ioctl_ops;
	vdev->lock = &node->lock;
	vdev->queue = &node->vb2;
	/* Some kernels call this when the registration fails, and some do not. */
	vdev->release = video_device_release_empty;
	if (!node->config.interval.denominator) {
		v4l2_disable_ioctl(vdev, VIDIOC_ENUM_FRAMEINTERVALS);
		v4l2_disable_ioctl(vdev, VIDIOC_G_PARM);
		v4l2_disable_ioctl(vdev, VIDIOC_S_PARM);
	}
	return video_register_device(vdev, VFL_TYPE_VIDEO, -1);
}

/* Called with the node's lock, which it drops. */
static void finish_removal(struct vid_node *node)
{
	release_buffers(node);
	mutex_unlock(&node->lock);
	cancel_work_sync(&node->error_work);
	put_device(&node->vdev.dev);
}

static void removal_work(struct work_struct *work)
{
	struct vid_node *node = container_of(work, struct vid_node, removal_work);

	mutex_lock(&node->lock);
	finish_removal(node);
}

/* The caller of this and the next guards the card's list. */
struct vid_node *vid_node_create(struct vid_card *card, const struct vid_config *config)
{
	struct vid_node *node = kzalloc(sizeof(*node), GFP_KERNEL);
	int err;

	if (!node)
		return ERR_PTR(-ENOMEM);
	node->card = card;
	node->config = *config;
	node->frame_size = config->pitch * config->height;
	node->alignment = max_t(u32, ENGINE_WORD, peerdma_device_describe(card->dev)->alignment);
	node->buffer_size = round_up(node->frame_size,
				     max_t(u32, node->alignment, dma_get_cache_alignment()));
	mutex_init(&node->lock);
	INIT_LIST_HEAD(&node->pins);
	INIT_LIST_HEAD(&node->kept);
	INIT_WORK(&node->removal_work, removal_work);

	err = vid_stream_init(node) ?: publish_node(node);
	if (err) {
		node_free(&node->vdev);
		return ERR_PTR(err);
	}
	node->vdev.release = node_free;
	list_add_tail(&node->list, &card->nodes);
	return node;
}

/* Its open files get -ENODEV from now on, and their CPU mappings keep the pages. */
void vid_node_destroy(struct vid_node *node)
{
	list_del(&node->list);
	get_device(&node->vdev.dev);
	video_unregister_device(&node->vdev);

	/* An ioctl can wait for a program's page without end, and must not hold an unbind up. */
	if (mutex_trylock(&node->lock))
		finish_removal(node);
	else
		queue_work(vid_wq, &node->removal_work);
}
