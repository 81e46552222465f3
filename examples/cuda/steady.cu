// SPDX-License-Identifier: MIT
/*
 * steady: a resident kernel closes a control loop, as in adaptive optics.
 *
 * A sensor sees a drift, less what a mirror corrects. For each of its frames the GPU multiplies the
 * readings by a matrix, and answers with new commands for the mirror. This program simulates sensor
 * and mirror at the far ends of soft's two loopbacks. With a card, keep only control() and main().
 *
 *     nvcc -arch=native steady.cu -o steady -lpeerdma
 */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include <peerdma_cuda_device.h>

#define SENSORS 64
#define ACTUATORS 16
#define GAIN 0.5f
#define STEPS 20000
#define WARM_UP 1000
#define DEADLINE_NS 50000
#define SENSOR_CHANNEL 1
#define MIRROR_CHANNEL 2

static peerdma_device *dev;

/* What a sensor reads for one unit of an actuator. The columns are orthonormal. */
static __host__ __device__ float influence(int sensor, int actuator)
{
	return sqrtf(2.0f / SENSORS) *
	       cosf((float)M_PI * (sensor + 0.5f) * (actuator + 1) / SENSORS);
}

/* One thread for each sensor. The first ACTUATORS of them also have a row of the matrix. */
static __global__ void control(peerdma_cuda_pair pair)
{
	__shared__ float readings[SENSORS];
	float row[SENSORS], command = 0;

	for (int i = 0; i < SENSORS; i++)
		row[i] = GAIN * influence(i, threadIdx.x);

	for (uint64_t n = 0; __syncthreads_or(threadIdx.x == 0 && peerdma_cuda_pair_wait(pair, n));
	     n++) {
		readings[threadIdx.x] = ((float *)peerdma_cuda_ring_data(pair.in, n))[threadIdx.x];
		__syncthreads();
		if (threadIdx.x < ACTUATORS) {
			for (int i = 0; i < SENSORS; i++)
				command += row[i] * readings[i];
			((float *)peerdma_cuda_ring_data(pair.out, n))[threadIdx.x] = command;
		}
		__syncthreads();
		if (threadIdx.x == 0)
			peerdma_cuda_pair_reply(pair, n);
	}
}

static void check(int err)
{
	if (err) {
		fprintf(stderr, "steady: %s\n", peerdma_last_error());
		exit(1);
	}
}

static void check(cudaError_t err)
{
	if (err) {
		fprintf(stderr, "steady: %s\n", cudaGetErrorString(err));
		exit(1);
	}
}

/* In host memory that the GPU sees. With a card, give no flag, for the GPU's own memory. */
static peerdma_stream *open_stream(unsigned channel, unsigned flags, size_t floats)
{
	peerdma_stream_config config = { sizeof(config), flags, floats * sizeof(float), 8,
					 channel };
	peerdma_stream *stream;
	peerdma_buffer *buf;
	size_t size;

	config.spin_us = 1000;
	check(peerdma_stream_buffer_size(dev, &config, &size));
	check(peerdma_buffer_alloc(dev, "0", size, PEERDMA_ALLOC_HOST, &buf));
	check(peerdma_stream_create(dev, buf, &config, &stream));
	check(peerdma_stream_start(stream));
	return stream;
}

/* Sends one frame, waits for the mirror to move, and adds up the squares of drift and error. */
static void simulate(int step, peerdma_stream *sensor, peerdma_stream *mirror, double squares[2])
{
	static float commands[ACTUATORS];
	float errors[ACTUATORS];
	peerdma_frame *frame;

	for (int a = 0; a < ACTUATORS; a++) {
		float drift = sinf(step * 0.001f * (1 + a / 4.0f) + a);

		errors[a] = drift - commands[a];
		squares[0] += drift * drift;
		squares[1] += errors[a] * errors[a];
	}
	check(peerdma_stream_acquire(sensor, 5000, &frame));
	for (int i = 0; i < SENSORS; i++) {
		float reading = 0;

		for (int a = 0; a < ACTUATORS; a++)
			reading += influence(i, a) * errors[a];
		((float *)frame->host_pointer)[i] = reading;
	}
	check(peerdma_stream_queue(sensor, frame));

	check(peerdma_stream_acquire(mirror, 5000, &frame));
	memcpy(commands, frame->host_pointer, sizeof(commands));
	check(peerdma_stream_queue(mirror, frame));
}

int main(void)
{
	peerdma_pair_config config = { sizeof(config), PEERDMA_PAIR_POLL };
	peerdma_cuda_pair rings = { sizeof(rings) };
	peerdma_delays delays = { sizeof(delays) };
	peerdma_stream *in, *out, *sensor, *mirror;
	double squares[2] = { 0, 0 };
	cudaStream_t cuda_stream;
	peerdma_pair *pair;
	peerdma *ctx;

	check(peerdma_open(&ctx));
	check(peerdma_device_open(ctx, "soft", &dev));
	in = open_stream(SENSOR_CHANNEL, 0, SENSORS);
	out = open_stream(MIRROR_CHANNEL, PEERDMA_STREAM_PLAYBACK, ACTUATORS);
	sensor = open_stream(SENSOR_CHANNEL, PEERDMA_STREAM_PLAYBACK, SENSORS);
	mirror = open_stream(MIRROR_CHANNEL, 0, ACTUATORS);

	config.deadline_ns = DEADLINE_NS;
	check(peerdma_cuda_pair_create(in, out, &config, &rings, &pair));
	check(cudaStreamCreateWithFlags(&cuda_stream, cudaStreamNonBlocking));
	control<<<1, SENSORS, 0, cuda_stream>>>(rings);
	check(cudaGetLastError());

	for (int step = -WARM_UP; step < STEPS; step++) {
		if (step == 0) {
			check(peerdma_pair_get_delays(pair, PEERDMA_DELAYS_RESET, &delays));
			squares[0] = squares[1] = 0;
		}
		simulate(step, sensor, mirror, squares);
	}

	/* The kernel ends with the capture. */
	check(peerdma_stream_stop(in));
	check(cudaStreamSynchronize(cuda_stream));
	check(peerdma_pair_get_delays(pair, 0, &delays));
	check(peerdma_close(ctx));

	printf("the drift is %.4f rms, and the loop leaves %.4f\n",
	       sqrt(squares[0] / STEPS / ACTUATORS), sqrt(squares[1] / STEPS / ACTUATORS));
	printf("replies took %.1f us in the median and %.1f at worst; %llu of %llu missed %d us\n",
	       delays.median_ns / 1e3, delays.worst_ns / 1e3, (unsigned long long)delays.misses,
	       (unsigned long long)delays.replies, DEADLINE_NS / 1000);
	return 0;
}
