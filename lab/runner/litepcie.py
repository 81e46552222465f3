# SPDX-License-Identifier: MIT
"""The LitePCIe card: its gateware is generated from PyPI's releases, and compiled by Verilator."""

from __future__ import annotations

import json
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

from . import apt, cache, sources
from .host import JOBS, ROOT, Log, UsageError, output

NAME = "litepcie"

_DESIGN = ROOT / "lab/litepcie"
# What each choice of a build may be. The first is its default.
_CHOICES = {
    "channels": ("2", "1", "3", "4"),
    "address-bits": ("64", "32"),
    "width": ("128", "64"),
    "irq": ("msi", "multi", "msix"),
    "extras": ("off", "on"),
}


@dataclass(frozen=True)
class Card:
    """A --card option."""

    build: tuple[tuple[str, str], ...] = tuple((key, values[0]) for key, values in _CHOICES.items())
    bind: bool = True
    properties: tuple[str, ...] = ()  # for QEMU


def _choose(name: str, given: dict[str, str], choices: tuple[str, ...]) -> str:
    value = given.pop(name, choices[0])
    if value not in choices:
        raise UsageError(f"--card {NAME}: {name} must be one of {', '.join(sorted(choices))}")
    return value


def parse(spec: str) -> Card | None:
    """Return None for the spec of another device."""
    name, *items = spec.split(",")
    if name != NAME:
        return None
    given = dict(item.partition("=")[::2] for item in items if item)
    build = tuple((key, _choose(key, given, choices)) for key, choices in _CHOICES.items())
    bind = _choose("bind", given, ("on", "off")) == "on"
    return Card(build, bind, tuple(f"{key}={value}" for key, value in given.items()))


def packages() -> Path:
    """Return a folder with the Python packages, which hold the maker's driver too."""
    requirements = _DESIGN / "requirements.txt"

    def build(folder: Path, log: Log) -> None:
        apt.install(["python3-venv"])
        log.run([sys.executable, "-m", "venv", folder / "venv"])
        pip = [f"{folder}/venv/bin/pip", "install", "--no-deps", "--only-binary=:all:"]
        log.run([*pip, f"--target={folder / 'site'}", "-r", requirements])
        shutil.rmtree(folder / "venv")

    inputs = [requirements.read_bytes()]
    return cache.entry("litex", inputs, "downloading LitePCIe", build, keep=2) / "site"


def gateware(card: Card) -> Path:
    """Return a folder with card.so, csr.csv, csr.json, and the headers for the maker's driver."""
    apt.install(["verilator", "g++", "make"])
    site = packages()
    files = sources.under("lab/litepcie/*", "lab/qemu/litepcie-pins.h", "examples/litex/*")

    def build(folder: Path, log: Log) -> None:
        path = {"PYTHONPATH": f"{site}:{ROOT / 'examples/litex'}"}
        choices = [f"--{name}={value}" for name, value in card.build]
        log.run([sys.executable, "-BS", _DESIGN / "design.py", *choices], folder, path)
        # Verilator's makefiles cannot take a path with a space in it.
        for source in (_DESIGN / "pins.cpp", ROOT / "lab/qemu/litepcie-pins.h"):
            shutil.copy(source, folder)
        command = ["verilator", "--cc", "--exe", "--build", "-j", str(JOBS), "-O3", "-Wno-fatal"]
        command += ["-CFLAGS", "-fPIC -fvisibility=hidden", "-LDFLAGS", "-shared"]
        command += ["-MAKEFLAGS", "OPT_FAST=-O2", "-o", "../card.so"]
        log.run([*command, "card.v", "pins.cpp"], folder)

    inputs = [card.build, site, sources.fingerprint(files), output(["verilator", "--version"])]
    return cache.entry("gateware", inputs, "compiling LitePCIe's gateware", build, keep=24)


def device(card: Card, number: int, folder: Path) -> str:
    """Return QEMU's spec for the card."""
    values = {name: value for name, value in card.build if name != "extras"}
    values.update(number=str(number), library=str(folder / "card.so").replace(",", ",,"))
    if values["irq"] == "msix":
        facts = json.loads((folder / "csr.json").read_text())
        values["msix-table"] = facts["csr_bases"]["pcie_msi_table"]
        values["msix-pba"] = facts["csr_registers"]["pcie_msi_pba"]["addr"]
    words = [f"{name}={value}" for name, value in values.items()]
    return ",".join([f"lab-{NAME}", *words, *card.properties])
