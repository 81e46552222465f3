// SPDX-License-Identifier: MIT
/* The library's calls on pairs. */
#include "native.h"

static int release_pair(void *value)
{
	return peerdma_pair_release(value);
}

static int to_handle_or_none(PyObject *object, void *value)
{
	return object == Py_None || to_handle(object, value);
}

static PyObject *pair_create(PyObject *Py_UNUSED(module), PyObject *args)
{
	struct peerdma_pair_config c = { .size = sizeof(c) };
	struct peerdma_stream *capture = NULL, *playback = NULL;
	struct peerdma_pair *pair = NULL;
	int polls, is_placed, err;

	if (!PyArg_ParseTuple(args, "O&O&ppO&O&", to_handle_or_none, &capture, to_handle_or_none,
			      &playback, &polls, &is_placed, to_u32, &c.cpu, to_u64,
			      &c.deadline_ns))
		return NULL;
	c.flags = (polls ? PEERDMA_PAIR_POLL : 0) | (is_placed ? PEERDMA_PAIR_ON_CPU : 0);
	err = WITHOUT_GIL(peerdma_pair_create(capture, playback, &c, &pair));
	return new_handle(err, pair, release_pair);
}

static PyObject *list_bins(const struct peerdma_delays *delays)
{
	PyObject *bins = PyList_New(0);

	for (unsigned i = 0; bins && i < PEERDMA_DELAY_BINS; i++) {
		PyObject *bin;

		if (!delays->bins[i])
			continue;
		bin = Py_BuildValue("KKK", peerdma_delay_bin_ns(i), peerdma_delay_bin_ns(i + 1),
				    delays->bins[i]);
		if (!bin || PyList_Append(bins, bin))
			Py_CLEAR(bins);
		Py_XDECREF(bin);
	}
	return bins;
}

static PyObject *pair_delays(PyObject *Py_UNUSED(module), PyObject *args)
{
	struct peerdma_delays d = { .size = sizeof(d) };
	struct peerdma_pair *pair;
	int resets, err;

	if (!PyArg_ParseTuple(args, "O&p", to_handle, &pair, &resets))
		return NULL;
	err = peerdma_pair_get_delays(pair, resets ? PEERDMA_DELAYS_RESET : 0, &d);
	if (err)
		return raise_error(err);
	return Py_BuildValue("(KKKKK)(KKK)N", d.replies, d.misses, d.untimed, d.stray, d.unanswered,
			     d.median_ns, d.p999_ns, d.worst_ns, list_bins(&d));
}

PyMethodDef pair_methods[] = {
	METHOD("pair_create", pair_create, METH_VARARGS),
	METHOD("pair_delays", pair_delays, METH_VARARGS),
	{ 0 },
};
