# SPDX-License-Identifier: MIT
"""A card's registers, interrupts and memory."""

from __future__ import annotations

import contextlib
import operator
import os
from collections.abc import Generator, Iterator
from typing import Any

from . import _native
from ._errors import unsigned
from ._handle import Resource
from ._wait import Wait


class Registers:
    """A BAR. `registers[offset]` reads or writes 32 bits. From Device.registers()."""

    def __init__(self, device: Resource, bar: int) -> None:
        self._device = device
        self.bar: int = unsigned("bar", bar, 32)
        self.size: int = _native.bar_size(device._handle, bar)

    def _access(self, offset: int, bits: int, *value: int) -> int:
        offset = unsigned("offset", offset)
        return _native.register_access(self._device._handle, self.bar, offset, bits, *value)

    def read(self, offset: int, bits: int = 32) -> int:
        """One access, of 8, 16, 32 or 64 bits."""
        return self._access(offset, _width(bits))

    def write(self, offset: int, value: int, bits: int = 32) -> None:
        """A negative value is written in two's complement."""
        value, limit = operator.index(value), 1 << _width(bits)
        if not -limit // 2 <= value < limit:
            raise ValueError(f"{value:#x} does not fit in {bits} bits")
        self._access(offset, bits, value % limit)

    def __getitem__(self, offset: int) -> int:
        return self.read(offset)

    def __setitem__(self, offset: int, value: int) -> None:
        self.write(offset, value)

    def __iter__(self) -> Iterator[int]:
        raise TypeError("a read of a register can act on the card, so read each one by its offset")


class FilteredRegisters(Registers):
    """Those of a card whose driver vets each access, because its DMA engine is in the same BAR."""

    def __init__(self, device: Resource, address: str, bar: int) -> None:
        self._device = device
        self.bar = unsigned("bar", bar, 32)
        if bar:
            raise ValueError(f"this card has its registers in BAR 0, not {bar}")
        self.size = os.path.getsize(f"/sys/bus/pci/devices/{address}/resource0")

    def _access(self, offset: int, bits: int, *value: int) -> int:
        offset = unsigned("offset", offset)
        if bits != 32:
            raise ValueError("this card takes only 32 bits at a time, with the highest word first")
        return _native.register_call(self._device._handle, self.bar, offset, *value)


def _width(bits: int) -> int:
    if bits not in (8, 16, 32, 64):
        raise ValueError(f"bits must be 8, 16, 32 or 64, not {bits}")
    return bits


class Interrupt:
    """One of a card's interrupts, which counts from now on. From Device.interrupt().

    Lower it in the card after each wait. `await interrupt` waits in asyncio.
    """

    def __init__(self, device: Resource, index: int) -> None:
        self._device = device
        self.index: int = unsigned("index", index, 32)
        self.fileno()

    def fileno(self) -> int:
        """For select. When it is readable, call wait(0) and serve the card, until Timeout."""
        return _native.irq_fd(self._device._handle, self.index)

    def _attempt(self, milliseconds: int) -> bool | None:
        return _native.irq_wait(self._device._handle, self.index, milliseconds)

    def _wait(self, timeout: float | None) -> Wait:
        return Wait(
            timeout, f"interrupt {self.index} did not come", "check that the card raises it"
        )

    def wait(self, timeout: float | None = None) -> None:
        """`timeout` is in seconds."""
        self._wait(timeout).until(self._attempt)

    def __await__(self) -> Generator[Any, None, None]:
        yield from self._wait(None).until_ready(self._attempt, self.fileno).__await__()


@contextlib.contextmanager
def transfers(
    device: Resource,
    buffer: Resource,
    size: int,
    to_card: bool,
    channel: int,
    timeout: float | None,
) -> Iterator[Any]:
    """Gives a function that copies the buffer's first bytes to or from an address in the card.

    A queue is used, since a signal would end the blocking call in mid-copy.
    """
    channel = unsigned("channel", channel, 32)
    with contextlib.closing(_native.queue_create(device._handle, channel, to_card)) as queue:
        mapping = _native.mapping_create(device._handle, buffer._handle, size, to_card)

        def copy(length: int, address: int) -> None:
            wait = Wait(
                timeout, "the transfer did not end", "check the card's logic, or wait longer"
            )
            _native.queue_submit(queue, mapping, length, unsigned("address", address))
            wait.until(lambda milliseconds: _native.queue_wait(queue, milliseconds))

        with contextlib.closing(mapping):
            yield copy
