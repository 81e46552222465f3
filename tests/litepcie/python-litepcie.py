# SPDX-License-Identifier: MIT
"""The package with a LitePCIe card, in the lab."""

import json
from pathlib import Path

import numpy as np
import peerdma
from unit import raises, run

CSR = json.loads(Path("/etc/lab/litepcie0/csr.json").read_text())


def address(name):
    return CSR["csr_registers"][name]["addr"]


def test_frames_come_in_order():
    with peerdma.capture("litepcie0", 8192, memory="host") as stream:
        numbers = [int(np.asarray(frame).view("<u8")[0]) for frame, _ in zip(stream, range(20))]
        assert numbers == list(range(numbers[0], numbers[0] + 20))
        stream.stop()
        assert stream.stats.cut


def test_registers_and_interrupts_are_those_of_the_logic():
    with peerdma.Context() as context:
        card = context.open("litepcie0")
        registers = card.registers()
        registers[address("logic_scratch")] = -2
        assert registers[address("logic_scratch")] == 0xFFFFFFFE
        with raises(peerdma.Error, "stays with the kernel"):
            registers[address("pcie_dma0_writer_enable")] = 1
        with raises(ValueError, "only 32 bits"):
            registers.read(address("logic_scratch"), 64)

        pulse = card.interrupt(CSR["constants"]["logic_pulse_interrupt"])
        registers[address("logic_pulse")] = 1
        pulse.wait(30)
        with raises(peerdma.Error, "its DMA engine's"):
            card.interrupt(CSR["constants"]["pcie_dma0_writer_interrupt"])


def test_playback_is_refused_with_the_reason():
    with raises(peerdma.Unsupported, "not those that were answered"):
        peerdma.playback("litepcie0", 4096, memory="host")


run(globals())
