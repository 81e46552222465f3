// SPDX-License-Identifier: MIT
/* Verilator's class, behind the C calls that QEMU's model makes. */
#include <cstring>

#include "Vcard.h"
#include "litepcie-pins.h"

namespace
{
struct Context : VerilatedContext {
	Context()
	{
		threads(1);
	}
};

struct Core {
	Context context;
	Vcard top{ &context };
};

void drive(Vcard &top, const litepcie_inputs &in)
{
	top.rst = in.reset;
	top.id = in.id;
	top.payload = in.payload;
	top.rx_valid = in.rx.valid;
	top.rx_first = in.rx.first;
	top.rx_last = in.rx.last;
	top.rx_be = in.rx.bytes;
	std::memcpy(top.rx_dat.data(), in.rx.dwords, sizeof(in.rx.dwords));
	top.tx_ready = in.tx_ready;
	top.msi_ready = in.msi_ready;
	top.c2h_valid = in.valid;
	top.c2h_last = in.last;
	top.c2h_ungated = in.ungated;
	std::memcpy(top.c2h_data.data(), in.words, sizeof(in.words));
}

void sample(Vcard &top, litepcie_outputs &out)
{
	out.tx.valid = top.tx_valid;
	out.tx.first = top.tx_first;
	out.tx.last = top.tx_last;
	out.tx.bytes = top.tx_be;
	std::memcpy(out.tx.dwords, top.tx_dat.data(), sizeof(out.tx.dwords));
	out.rx_ready = top.rx_ready;
	out.msi_valid = top.msi_valid;
	out.msi_vector = top.msi_dat;
	out.ready = top.c2h_ready;
	out.enabled = top.c2h_enabled;
	out.open = top.c2h_open;
	out.empty = top.c2h_empty;
	out.sized = top.c2h_sized;
	std::memcpy(out.pushed, top.c2h_pushed.data(), sizeof(out.pushed));
}

void *create()
{
	return new Core;
}

void destroy(void *core)
{
	delete static_cast<Core *>(core);
}

void cycle(void *core, const litepcie_inputs *in, litepcie_outputs *out)
{
	Vcard &top = static_cast<Core *>(core)->top;

	drive(top, *in);
	top.clk = 0;
	top.eval();
	sample(top, *out);
	top.clk = 1;
	top.eval();
}
} // namespace

extern "C" __attribute__((visibility("default")))
const litepcie_calls lab_litepcie = { create, destroy, cycle };
