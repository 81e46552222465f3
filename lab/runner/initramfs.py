# SPDX-License-Identifier: MIT
"""Lays out the guest's file system."""

from __future__ import annotations

import os
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO

from . import cpio, kernels
from .build import Parts
from .host import ROOT
from .options import Options

_GUEST = ROOT / "lab/guest"
# Modules that a user loads on purpose, and so does a command in the lab.
_ON_REQUEST = ["peerdma_xilinx", "peerdma_v4l2"]
_LIBRARIES = [
    "ld-linux*.so.?",
    "libc.so.6",
    "libm.so.6",
    "libdl.so.2",
    "libpthread.so.0",
    "librt.so.1",
    "libgcc_s.so.1",
]
_PASSWD = b"root::0:0:root:/root:/bin/sh\nlab::1000:1000:lab:/tmp:/bin/sh\n"
_GROUP = b"root:x:0:\nlab:x:1000:\n"


def _add_system(archive: cpio.Archive, parts: Parts) -> None:
    for name in ("dev", "proc", "sys", "root", "run", "mnt", "modules", "usr/bin", "usr/lib"):
        archive.folder(name)
    archive.folder("tmp", 0o1777)
    for name in ("bin", "sbin", "usr/sbin"):
        archive.link(name, "/usr/bin")
    for name in ("lib", "lib64"):
        archive.link(name, "/usr/lib")
    for pattern in _LIBRARIES:
        for path in (parts.userland / "lib" / parts.kernel.arch.triplet).glob(pattern):
            archive.program(f"usr/lib/{path.name}", path)
    archive.program(f"usr/lib/{parts.jansson.name}", parts.jansson)
    archive.program("usr/bin/busybox", parts.userland / "bin/busybox")
    archive.link("usr/bin/sh", "busybox")
    archive.program("init", parts.init)
    archive.program("usr/bin/lab-ctl", _GUEST / "lab-ctl")
    archive.program("etc/lab/start", _GUEST / "start")
    archive.program("etc/lab/stop", _GUEST / "stop")
    archive.file("etc/passwd", _PASSWD)
    archive.file("etc/group", _GROUP)


def _add_payload(archive: cpio.Archive, parts: Parts) -> None:
    archive.tree(f"usr/lib/modules/{parts.kernel.release}", parts.module_tree)
    for module in parts.extra_modules:
        archive.file(f"modules/{module.name}", module.read_bytes())
    if parts.product:
        for folder in ("usr/bin", "usr/sbin", "usr/lib", "usr/libexec", "etc"):
            archive.tree(folder.replace("sbin", "bin"), parts.product / folder)
    if parts.libcuda:
        archive.program("usr/lib/libcuda.so.1", parts.libcuda)
        archive.link("usr/lib/libcuda.so", "libcuda.so.1")
    for number, gateware in enumerate(parts.gateware):
        for name in ("csr.csv", "csr.json"):
            archive.file(f"etc/lab/litepcie{number}/{name}", (gateware / name).read_bytes())
    for root in parts.python:
        archive.tree("usr", root / "usr")
    for path in parts.programs:
        if path.suffix == ".sh":
            archive.link(f"usr/bin/{path.stem}", path.name)
        elif path.suffix == ".py":
            script = f'#!/bin/sh\nexec python3 /usr/bin/{shlex.quote(path.name)} "$@"\n'
            archive.file(f"usr/bin/{path.stem}", script.encode(), 0o755)
        archive.program(f"usr/bin/{path.name}", path)


def _settings(options: Options, parts: Parts) -> str:
    """Return the shell variables that lab/guest/start and stop read."""

    def names(paths: Sequence[Path]) -> str:
        return " ".join(map(kernels.module_name, paths))

    stock = names(parts.kernel.stock_modules).split()
    wanted = ["udmabuf", *(kernels.SHARE_MODULES if parts.shares else [])]
    bound = [str(number) for number, card in enumerate(options.litepcie_cards) if card.bind]
    values = {
        "iommu": options.iommu,
        "shares": " ".join(parts.shares),
        "boot_modules": " ".join(name for name in kernels.BOOT_MODULES if name in stock),
        "stock_modules": " ".join(name for name in wanted if name in stock),
        "gpu_modprobes": "\n".join(options.gpu_modules),
        "gpu_modules": names(parts.gpu_modules),
        "product_modules": names(parts.product_modules),
        "modprobed": " ".join(
            name for name in names(parts.product_modules).split() if name not in _ON_REQUEST
        ),
        "extra_modules": names(parts.extra_modules),
        "litepcie_cards": "" if options.bare else " ".join(bound),
    }
    return "".join(f"{name}={shlex.quote(value)}\n" for name, value in values.items())


def write(file: BinaryIO, options: Options, parts: Parts, images: dict[str, bytes]) -> None:
    archive = cpio.Archive(file)
    _add_system(archive, parts)
    _add_payload(archive, parts)
    for name, contents in images.items():
        archive.file(f"images/{name}.img", contents, 0o444)
    archive.file("etc/lab/settings", _settings(options, parts).encode())
    archive.file("etc/lab/command", b"".join(os.fsencode(word) + b"\0" for word in options.command))
    archive.finish()
