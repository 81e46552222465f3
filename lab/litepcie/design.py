# SPDX-License-Identifier: MIT
"""Generates the lab's LitePCIe card into the current folder: Verilog, CSR maps and C headers.

The core is its maker's, unchanged. This adds a PHY that is only wires, and a user's logic.
lab/qemu/litepcie-pins.h describes the ports.
"""

from __future__ import annotations

import argparse
import re
from pathlib import Path
from typing import Any

from litepcie.common import dma_layout, get_bar_mask, msi_layout, phy_layout
from litex.build.generic_platform import GenericPlatform
from litex.gen import LiteXModule
from litex.gen.fhdl import verilog
from litex.soc.integration import export
from litex.soc.integration.soc_core import SoCMini
from litex.soc.interconnect import stream
from litex.soc.interconnect.csr import CSRStorage
from migen import ClockDomain, ClockSignal, If, ResetSignal, Signal
from whole_frames import WholeFrames

MAX_CHANNELS = 4
MAX_WIDTH = 128
BAR_SIZE = 1 << 20
MSI_TYPES = {"msi": "msi", "multi": "msi-multi-vector", "msix": "msi-x"}

_WIDTHS = {
    **dict.fromkeys(["clk", "rst", "msi_valid", "msi_ready"], 1),
    **{f"{way}_{name}": 1 for way in ("rx", "tx") for name in ("valid", "ready", "first", "last")},
    **{"rx_dat": MAX_WIDTH, "tx_dat": MAX_WIDTH, "rx_be": MAX_WIDTH // 8, "tx_be": MAX_WIDTH // 8},
    **{"msi_dat": 8, "id": 16, "payload": 16},
    **{f"c2h_{name}": MAX_CHANNELS for name in ("valid", "ready", "last", "ungated", "open")},
    **{f"c2h_{name}": MAX_CHANNELS for name in ("enabled", "empty", "sized")},
    **{"c2h_data": MAX_CHANNELS * MAX_WIDTH, "c2h_pushed": MAX_CHANNELS * 32},
}
PORTS = {name: Signal(bits, name_override=name) for name, bits in _WIDTHS.items()}


def lane(name: str, channel: int) -> Any:
    port = PORTS[f"c2h_{name}"]
    bits = len(port) // MAX_CHANNELS
    return port[channel * bits : (channel + 1) * bits]


class Wires(LiteXModule):
    """In place of the vendor's hard block, with one stream each way as on a 7-series FPGA."""

    endianness = "big"

    def __init__(self, width: int) -> None:
        self.data_width = width
        self.bar0_size = BAR_SIZE
        self.bar0_mask = get_bar_mask(BAR_SIZE)
        self.id = PORTS["id"]
        self.max_payload_size = self.max_request_size = PORTS["payload"]
        self.sink = stream.Endpoint(phy_layout(width))
        self.source = stream.Endpoint(phy_layout(width))
        self.msi = stream.Endpoint(msi_layout())
        self.cd_pcie = ClockDomain()

        self.comb += [self.cd_pcie.clk.eq(ClockSignal()), self.cd_pcie.rst.eq(ResetSignal())]
        for name in ("valid", "first", "last", "dat", "be"):
            self.comb += PORTS[f"tx_{name}"].eq(getattr(self.sink, name))
            self.comb += getattr(self.source, name).eq(PORTS[f"rx_{name}"])
        self.comb += [self.sink.ready.eq(PORTS["tx_ready"]), self.msi.ready.eq(PORTS["msi_ready"])]
        self.comb += [PORTS["rx_ready"].eq(self.source.ready), PORTS["msi_dat"].eq(self.msi.dat)]
        self.comb += PORTS["msi_valid"].eq(self.msi.valid)


class Clocks(LiteXModule):
    def __init__(self) -> None:
        self.rst = Signal()  # ctrl_reset drives this
        self.cd_sys = ClockDomain()
        asked = Signal(reset_less=True)
        self.sync += asked.eq(self.rst)
        self.comb += [self.cd_sys.clk.eq(PORTS["clk"]), self.cd_sys.rst.eq(PORTS["rst"] | asked)]


class Logic(LiteXModule):
    """The user's registers; docs/lab-cards.md lists them."""

    def __init__(self) -> None:
        self.scratch = CSRStorage(32, name="scratch")
        self.level = CSRStorage(name="level")
        self.pulse = CSRStorage(name="pulse")
        self.loopback = CSRStorage(name="loopback")


class Feed(LiteXModule):
    """Joins a channel to the lab's camera, or to its own reader."""

    def __init__(self, index: int, dma: Any, loopback: Any) -> None:
        camera, framed, whole = (stream.Endpoint(dma_layout(dma.data_width)) for _ in range(3))
        self.gate = WholeFrames(framed, whole, dma.writer.enable)
        ungated = lane("ungated", index)

        for name in ("valid", "last", "data"):
            self.comb += getattr(camera, name).eq(lane(name, index))
        self.comb += [
            If(loopback, dma.source.connect(dma.sink))
            .Elif(ungated, camera.connect(dma.sink))
            .Else(camera.connect(framed), whole.connect(dma.sink)),
            lane("ready", index).eq(camera.ready),
            lane("enabled", index).eq(dma.writer.enable),
            lane("open", index).eq(self.gate.open),
            lane("empty", index).eq(dma.writer.table.level.status == 0),
        ]
        self.measure_first_frame(index, dma.writer.table)

    def measure_first_frame(self, index: int, table: Any) -> None:
        """A camera with no set size takes that of the descriptors up to the first interrupt."""
        pushed, sized = Signal(32), Signal()
        self.sync += If(table.reset.re, pushed.eq(0), sized.eq(0)).Elif(
            table.we.re & ~sized,
            pushed.eq(pushed + table.value.fields.length),
            sized.eq(~table.value.fields.irq_disable),
        )
        self.comb += [lane("pushed", index).eq(pushed), lane("sized", index).eq(sized)]


class Platform(GenericPlatform):
    def add_false_path_constraints(self, *clocks: Any) -> None:
        """A simulation has no timing to constrain."""


def build(args: argparse.Namespace, platform: Platform) -> Any:
    name = ", ".join(f"{key}={value}" for key, value in vars(args).items())
    soc = SoCMini(platform, clk_freq=125_000_000, ident=f"peerdma Lab, {name}", ident_version=False)
    soc.crg = Clocks()
    soc.logic = Logic()
    soc.pcie_phy = Wires(args.width)
    soc.add_pcie(
        phy=soc.pcie_phy,
        ndmas=args.channels,
        address_width=args.address_bits,
        msi_type=MSI_TYPES[args.irq],
        with_dma_synchronizer=args.extras == "on",
        with_dma_monitor=args.extras == "on",
        with_dma_status=args.extras == "on",
        msis={"LOGIC_LEVEL": soc.logic.level.storage, "LOGIC_PULSE": soc.logic.pulse.re},
    )
    for index in range(args.channels):
        soc.submodules += Feed(index, getattr(soc, f"pcie_dma{index}"), soc.logic.loopback.storage)
    soc.finalize()
    return soc


def write_verilog(soc: Any, platform: Platform) -> None:
    ports = set(PORTS.values())
    verilog.convert(soc, ports, name="card", platform=platform, regular_comb=False).write("card.v")
    text = Path("card.v").read_text()
    # Newer Verilators never run an "always @(*)" block that reads no signal.
    text = text.replace("always @(*)", "always_comb")
    # The contents of memories are read at run time, in QEMU's folder.
    text = re.sub(r'(?<=\$readmemh\(")', lambda _: f"{Path.cwd()}/", text)
    Path("card.v").write_text(text)


def write_maps(soc: Any) -> None:
    facts = (soc.csr_regions, soc.constants, soc.mem_regions)
    files = {
        "csr.csv": export.get_csr_csv(*facts),
        "csr.json": export.get_csr_json(*facts),
        "csr.h": export.get_csr_header(soc.csr_regions, soc.constants, with_access_functions=False),
        "soc.h": export.get_soc_header(soc.constants, with_access_functions=False),
        "mem.h": export.get_mem_header(soc.mem_regions),
    }
    for name, text in files.items():
        Path(name).write_text(text)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("--channels", "--address-bits", "--width"):
        parser.add_argument(name, type=int, required=True)
    for name in ("--irq", "--extras"):
        parser.add_argument(name, required=True)

    platform = Platform("sim", [], name="card")
    soc = build(parser.parse_args(), platform)
    write_verilog(soc, platform)
    write_maps(soc)


if __name__ == "__main__":
    main()
