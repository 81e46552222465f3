// SPDX-License-Identifier: MIT
#include <glob.h>
#include <linux/udmabuf.h>
#include <sys/mman.h>

#include "lab.h"

#define PCI "/sys/bus/pci/devices"
#define XILINX 0x10ee
#define XDMA 0x7024
#define MAX_CARDS 4

struct rig rig_open(const char *device)
{
	struct rig rig = { 0 };

	OK(peerdma_open(&rig.ctx));
	if (device)
		OK(peerdma_device_open(rig.ctx, device, &rig.dev));
	return rig;
}

void rig_close(struct rig rig)
{
	OK(peerdma_device_close(rig.dev));
	OK(peerdma_close(rig.ctx));
}

struct peerdma_status system_status(void)
{
	struct peerdma_status status = { .size = sizeof(status) };
	struct rig rig = rig_open(NULL);

	OK(peerdma_get_status(rig.ctx, &status));
	rig_close(rig);
	return status;
}

static int take_status(const struct peerdma_stream_status *status, void *arg)
{
	*(struct peerdma_stream_status *)arg = *status;
	return 1;
}

struct peerdma_stream_status only_stream(const char *device)
{
	struct rig rig = rig_open(NULL);
	struct peerdma_stream_status status;

	EQ(peerdma_stream_list(rig.ctx, device, take_status, &status), 1);
	rig_close(rig);
	return status;
}

void limit_memory(size_t size)
{
	OK(shell("cd /sys/fs/cgroup; [ -e cgroup.procs ] || mount -t cgroup2 none ."));
	OK(shell("cd /sys/fs/cgroup; echo +memory >cgroup.subtree_control && mkdir %1$d && "
		 "echo %2$zu >%1$d/memory.max && echo %1$d >%1$d/cgroup.procs",
		 getpid(), size));
}

struct peerdma_buffer_info buffer_info(const struct peerdma_buffer *buf)
{
	struct peerdma_buffer_info info = { .size = sizeof(info) };

	OK(peerdma_buffer_get_info(buf, &info));
	return info;
}

struct peerdma_device_info device_info(const struct peerdma_device *dev)
{
	struct peerdma_device_info info = { .size = sizeof(info) };

	OK(peerdma_device_get_info(dev, &info));
	return info;
}

struct peerdma_stream_stats stream_stats(const struct peerdma_stream *stream)
{
	struct peerdma_stream_stats stats = { .size = sizeof(stats) };

	OK(peerdma_stream_get_stats(stream, &stats));
	return stats;
}

struct peerdma_event next_event(struct peerdma *ctx)
{
	struct peerdma_event event = { .size = sizeof(event) };

	OK(peerdma_event_read(ctx, WAIT_MS, &event));
	return event;
}

struct peerdma_buffer *register_buffer(struct rig rig, void *ptr, size_t size, unsigned flags)
{
	struct peerdma_buffer *buf;

	OK(peerdma_buffer_register(rig.ctx, ptr, size, flags, &buf));
	return buf;
}

bool cuda_start(void)
{
	CUcontext context;
	int integrated;

	if (cuInit(0) == CUDA_ERROR_NO_DEVICE)
		skip("there is no GPU");
	OK(cuDevicePrimaryCtxRetain(&context, 0));
	OK(cuCtxSetCurrent(context));
	OK(cuDeviceGetAttribute(&integrated, CU_DEVICE_ATTRIBUTE_INTEGRATED, 0));
	return integrated;
}

void need_discrete_gpu(void)
{
	if (cuda_start())
		skip("the GPU is integrated");
}

bool iommu_translates(void)
{
	return !access("/sys/kernel/iommu_groups/0", F_OK);
}

char *gpu_alloc(size_t size)
{
	CUdeviceptr ptr;

	need_discrete_gpu();
	OK(cuMemAlloc(&ptr, size));
	return (char *)ptr;
}

char *gpu_alloc_chunks(size_t count, size_t size)
{
	CUmemAllocationProp prop = {
		.type = CU_MEM_ALLOCATION_TYPE_PINNED,
		.location.type = CU_MEM_LOCATION_TYPE_DEVICE,
		.allocFlags.gpuDirectRDMACapable = 1,
	};
	const CUmemAccessDesc access = { prop.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE };
	CUmemGenericAllocationHandle handle;
	CUdeviceptr base;

	need_discrete_gpu();
	OK(cuMemAddressReserve(&base, count * size, 0, 0, 0));
	for (size_t i = 0; i < count; i++) {
		OK(cuMemCreate(&handle, size, &prop, 0));
		OK(cuMemMap(base + i * size, size, 0, handle, 0));
		OK(cuMemRelease(handle));
	}
	OK(cuMemSetAccess(base, count * size, &access, 1));
	return (char *)base;
}

void gpu_free(void *ptr)
{
	OK(cuMemFree((CUdeviceptr)ptr));
}

char *pages_alloc(size_t size)
{
	char *pages = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	CHECK(pages != MAP_FAILED);
	return pages;
}

int udmabuf_alloc(size_t size, char **memory)
{
	int memfd = memfd_create("test", MFD_ALLOW_SEALING), node = open("/dev/udmabuf", O_RDWR),
	    fd;
	struct udmabuf_create create = { .memfd = (unsigned)memfd, .size = size };

	if (node < 0)
		skip("this kernel has no udmabuf");
	OK(ftruncate(memfd, (off_t)size));
	OK(fcntl(memfd, F_ADD_SEALS, F_SEAL_SHRINK));
	fd = ioctl(node, UDMABUF_CREATE, &create);
	*memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, memfd, 0);
	CHECK(fd >= 0 && *memory != MAP_FAILED);
	close(memfd);
	close(node);
	return fd;
}

struct peerdma_stream *start_stream(struct rig rig, struct peerdma_buffer *buf, size_t frame_size,
				    unsigned flags, unsigned channel)
{
	const struct peerdma_stream_config config = {
		.size = sizeof(config),
		.flags = flags,
		.frame_size = frame_size,
		.channel = channel,
	};
	struct peerdma_stream *stream;

	OK(peerdma_stream_create(rig.dev, buf, &config, &stream));
	OK(peerdma_stream_start(stream));
	return stream;
}

struct peerdma_frame *next_frame(struct peerdma_stream *stream)
{
	struct peerdma_frame *frame;

	OK(peerdma_stream_acquire(stream, WAIT_MS, &frame));
	return frame;
}

uint64_t check_frame(struct peerdma_buffer *buf, const struct peerdma_frame *frame)
{
	char *data = malloc(frame->length);
	uint64_t sequence;

	OK(peerdma_buffer_download(buf, frame->offset, data, frame->length));
	EQ(peerdma_pattern_check(data, frame->length, &sequence), frame->length);
	free(data);
	return sequence;
}

void check_frames(struct peerdma_stream *stream, struct peerdma_buffer *buf, unsigned count)
{
	uint64_t first = 0;

	for (unsigned i = 0; i < count; i++) {
		struct peerdma_frame *frame = next_frame(stream);
		uint64_t sequence = check_frame(buf, frame);

		first = i ? first : sequence;
		EQ(sequence, first + i);
		EQ(faults_of(frame) & ~(i ? 0 : PEERDMA_FRAME_GAP), 0);
		OK(peerdma_stream_queue(stream, frame));
	}
}

static uint32_t read_config(const char *address, off_t offset)
{
	uint32_t value = 0;
	char path[128];
	int fd;

	snprintf(path, sizeof(path), PCI "/%s/config", address);
	fd = open(path, O_RDONLY);
	EQ(pread(fd, &value, sizeof(value), offset), sizeof(value));
	close(fd);
	return value;
}

static const char *find(unsigned vendor, unsigned device, unsigned index)
{
	static glob_t paths;

	if (!paths.gl_pathc)
		OK(glob(PCI "/*", 0, NULL, &paths));
	for (size_t i = 0; i < paths.gl_pathc; i++)
		if (read_config(basename(paths.gl_pathv[i]), 0) == (device << 16 | vendor) &&
		    !index--)
			return basename(paths.gl_pathv[i]);
	return NULL;
}

const char *pci_find(unsigned vendor, unsigned device, unsigned index)
{
	const char *address = find(vendor, device, index);

	if (!address)
		skip("the machine lacks a device that this needs");
	return address;
}

bool is_bus_master(const char *address)
{
	return read_config(address, 4) & 4;
}

static void *try_map(const char *address, unsigned bar, size_t size)
{
	char path[128];
	void *base;
	int fd;

	snprintf(path, sizeof(path), PCI "/%s/resource%u", address, bar);
	fd = open(path, O_RDWR);
	base = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	close(fd);
	return base == MAP_FAILED ? NULL : base;
}

void *pci_map(const char *address, unsigned bar, size_t size)
{
	void *base = try_map(address, bar, size);

	CHECK(base);
	return base;
}

void *card_logic(unsigned index)
{
	return pci_map(pci_find(XILINX, XDMA, index), 0, XDMA_USER_BAR_SIZE);
}

const char *litepcie_address(unsigned index)
{
	return pci_find(XILINX, LITEPCIE_DEVICE_ID, index);
}

void *litepcie_bench(unsigned index)
{
	return pci_map(litepcie_address(index), LITEPCIE_BENCH_BAR, LITEPCIE_BENCH_SIZE);
}

bool has_litepcie(void)
{
	return find(XILINX, LITEPCIE_DEVICE_ID, 0);
}

void litepcie_bind(unsigned index)
{
	OK(shell("[ -e /sys/bus/pci/drivers/peerdma-litepcie/%1$s ] || peerdma bind %1$s "
		 "--driver litepcie --csr /etc/lab/litepcie%2$u/csr.csv >/dev/null",
		 litepcie_address(index), index));
}

/* The settings as the program found them. */
static struct {
	glob_t files;
	char values[64][64];
	struct {
		uint32_t rate;
		uint32_t channels[8][16];
	} cards[2 * MAX_CARDS]; /* XDMA's, then LitePCIe's */
} saved;

static const unsigned channel_settings[] = {
	XDMA_CH_FLAGS,	     XDMA_CH_FRAME_SIZE,	XDMA_CH_FRAME_RATE,   XDMA_CH_FRAME_BUDGET,
	XDMA_CH_NEXT_LENGTH, XDMA_CH_HOSTILE,		XDMA_CH_SLOW_STOP_MS, XDMA_CH_STORM_HZ,
	XDMA_CH_BAD_LENGTH,  XDMA_CH_BAD_COUNT,		XDMA_CH_FETCH_ERROR,  XDMA_CH_LENGTH_SPREAD,
	XDMA_CH_STALL_AFTER, XDMA_CH_LATE_WRITEBACK_US,
};

static void copy_register(void *logic, unsigned offset, uint32_t *copy, bool restore)
{
	if (restore)
		peerdma_write32(logic, offset, *copy);
	else
		*copy = peerdma_read32(logic, offset);
}

static void copy_card_settings(unsigned card, bool restore)
{
	bool is_xdma = card < MAX_CARDS;
	const char *address = find(XILINX, is_xdma ? XDMA : LITEPCIE_DEVICE_ID, card % MAX_CARDS);
	void *logic =
		address ? try_map(address, is_xdma ? 0 : LITEPCIE_BENCH_BAR, LITEPCIE_BENCH_SIZE) :
			  NULL;

	if (logic && peerdma_read32(logic, XDMA_USER_ID) == XDMA_USER_ID_VALUE) {
		if (restore)
			peerdma_write32(logic, XDMA_USER_CARD_HOSTILE, 0);
		copy_register(logic, XDMA_USER_RATE, &saved.cards[card].rate, restore);
		for (unsigned channel = 0; channel < 8; channel++)
			for (size_t i = 0; i < ARRAY_SIZE(channel_settings); i++)
				copy_register(logic, XDMA_USER_H2C(channel) + channel_settings[i],
					      &saved.cards[card].channels[channel][i], restore);
	}
	if (logic)
		munmap(logic, LITEPCIE_BENCH_SIZE);
}

static void copy_settings(bool restore)
{
	for (size_t i = 0; i < saved.files.gl_pathc && i < ARRAY_SIZE(saved.values); i++) {
		int fd = open(saved.files.gl_pathv[i], restore ? O_RDWR : O_RDONLY);
		char now[sizeof(saved.values[i])] = "";

		if (fd < 0)
			continue;
		CHECK(read(fd, restore ? now : saved.values[i], sizeof(now) - 1) > 0);
		if (restore && strcmp(now, saved.values[i]) != 0)
			CHECK(pwrite(fd, saved.values[i], strcspn(saved.values[i], "\n"), 0) > 0);
		close(fd);
	}
	for (unsigned card = 0; card < ARRAY_SIZE(saved.cards); card++)
		copy_card_settings(card, restore);
}

__attribute__((constructor)) static void save_settings(void)
{
	glob("/sys/module/nvidia/parameters/*", 0, NULL, &saved.files);
	copy_settings(false);
}

static bool nothing_is_held(void)
{
	struct peerdma_status status = system_status();

	for (int counter = LAB_GPU_PINS; counter <= LAB_GPU_BAR1_BYTES; counter++)
		if (lab_gpu_count(counter) > 0)
			return false;
	return !status.buffers && !status.mappings && !status.pinned_bytes;
}

void test_after_case(void)
{
	copy_settings(true);
	EVENTUALLY(nothing_is_held());
	CHECK(lab_gpu_check() <= 0);
}
