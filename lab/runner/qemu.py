# SPDX-License-Identifier: MIT
"""QEMU from Debian's source, with the device models of lab/qemu linked in.

The stock tree is built once. The models are compiled with its flags and linked with its objects
outside it, so that editing one costs seconds and checkouts do not disturb each other.
"""

from __future__ import annotations

import json
import shlex
import shutil
from pathlib import Path

from . import apt, cache, sources
from .arch import ARM64, X86_64, Arch
from .host import JOBS, Log, output

PACKAGES = [
    "gcc",
    "libc6-dev",
    "make",
    "dpkg-dev",
    "meson",
    "ninja-build",
    "pkgconf",
    "libglib2.0-dev",
    "libpixman-1-dev",
    "libfdt-dev",
    "zlib1g-dev",
    "libattr1-dev",
    "libcap-ng-dev",
]

_DEVICES = [
    "PCIE_PORT",
    "XIO3130",
    "EDU",
    "NVME_PCI",
    "E1000E_PCI_EXPRESS",
    "IVSHMEM_DEVICE",
    "PCI_TESTDEV",
    "VIRTIO_PCI",
    "VIRTIO_SERIAL",
    "VIRTIO_9P",
]
_BOARDS = {
    X86_64: ["Q35", "VTD"],
    # The Arm CPU code does not link without the M profile and semihosting.
    ARM64: ["ARM_VIRT", "ARM_GICV3_TCG", "ARM_V7M", "SEMIHOSTING", "ARM_COMPATIBLE_SEMIHOSTING"],
}
# The functions of QEMU that lab/qemu/tcg-*.c mend.
_WRAPPED = {
    X86_64: ["tb_gen_code", "memory_listener_register", "tcg_gen_callN"],
    ARM64: ["tb_gen_code", "memory_listener_register"],
}
_CONFIGURE = [
    "--without-default-features",
    "--without-default-devices",
    "--with-git-submodules=ignore",
    "--enable-tcg",
    "--enable-attr",
    "--enable-cap-ng",
    "--enable-virtfs",
    "--enable-fdt=system",
    "--disable-install-blobs",
    "--disable-debug-info",
    "--disable-werror",
    "--disable-qom-cast-debug",
    "--disable-pie",
    "--extra-ldflags=-no-pie",
    "--disable-stack-protector",
]
# QEMU compiles most files with the flags of one of these two.
_DEVICE_FILE = "/hw/misc/edu.c"
_TARGET_FILE = "/accel/tcg/cputlb.c"


def _program(arch: Arch) -> str:
    return f"qemu-system-{arch.cpu}"


def _flags(objects: Path, source: str) -> list[str]:
    """Return the flags that compile one of QEMU's files, made valid in any folder."""
    database = json.loads((objects / "compile_commands.json").read_text())
    words = shlex.split(next(item["command"] for item in database if item["file"].endswith(source)))
    flags = []
    for previous, word in zip(words, words[1 : words.index("-MD")]):
        if previous in ("-iquote", "-isystem"):
            word = str(objects / word)
        elif word.startswith("-I"):
            word = f"-I{objects / word[2:]}"
        flags.append(word)
    return flags


def _compile(arch: Arch, source: Path, objects: Path, log: Log) -> None:
    """Precompile the header that every file includes, which saves a third, and then build."""
    header = source / "include/qemu/osdep.h"
    precompiled = header.with_suffix(".h.gch")
    precompiled.mkdir()
    log.run(["ninja", "config-poison.h"], cwd=objects)
    for name, example in (("common", _DEVICE_FILE), ("target", _TARGET_FILE)):
        log.run(["cc", *_flags(objects, example), header, "-o", precompiled / name])
    log.run(["ninja", f"-j{JOBS}", _program(arch)], cwd=objects)
    shutil.rmtree(precompiled)  # it does not fit the models' flags


def tree(arch: Arch) -> Path:
    """Return a folder with the stock tree built in source/ and build/."""
    devices = "".join(f"CONFIG_{name}=y\n" for name in _BOARDS[arch] + _DEVICES)
    options = [*_CONFIGURE, f"--target-list={arch.cpu}-softmmu", f"--with-devices-{arch.cpu}=lab"]
    if arch.native:
        options.append("--enable-kvm")

    def build(folder: Path, log: Log) -> None:
        apt.install(PACKAGES)
        source, objects = folder / "source", folder / "build"
        with apt.Archive(arch="source").open(log) as index:
            index.unpack_source("qemu", source)
        (source / f"configs/devices/{arch.cpu}-softmmu/lab.mak").write_text(devices)
        objects.mkdir()
        log.run([source / "configure", *options], cwd=objects)
        _compile(arch, source, objects, log)

    title = f"building QEMU for {arch.name}"
    return cache.entry(f"qemu-tree-{arch.name}", [devices, options], title, build, keep=2)


def model_flags(arch: Arch) -> list[str]:
    """Return the flags that compile a stock PCI device, made valid in any folder."""
    stock = tree(arch)
    flags = _flags(stock / "build", _DEVICE_FILE)
    if arch == X86_64:
        flags += ["-iquote", str(stock / "source/target/i386")]  # for tcg-x86-*.c
    return flags


def _model_object(arch: Arch, stock: Path, source: Path) -> Path:
    def build(folder: Path, log: Log) -> None:
        log.run(["cc", *model_flags(arch), "-Werror", "-g", "-c", source, "-o", "model.o"], folder)

    inputs = [stock, source.read_bytes(), sources.fingerprint(sources.under("lab/qemu/*.h"))]
    title = f"compiling the model {source.name}"
    return cache.entry("qemu-model", inputs, title, build, keep=64) / "model.o"


def program(arch: Arch) -> Path:
    """Return QEMU with this checkout's models in it."""
    stock = tree(arch)
    name = _program(arch)
    models = [
        _model_object(arch, stock, path)
        for path in sources.under("lab/qemu/*.c").values()
        if arch == X86_64 or not path.name.startswith("tcg-x86-")
    ]

    def build(folder: Path, log: Log) -> None:
        objects = stock / "build"
        # Meson links through a response file, which Ninja's database shows only when expanded.
        rules = ["c_LINKER", "c_LINKER_RSP", "cpp_LINKER", "cpp_LINKER_RSP"]
        database = json.loads(output(["ninja", "-t", "compdb", "-x", *rules], cwd=objects))
        link = shlex.split(next(item["command"] for item in database if item["output"] == name))
        at = link.index("-o") + 1
        link[at : at + 1] = map(str, [folder / name, *models])
        log.run([*link, *(f"-Wl,--wrap={function}" for function in _WRAPPED[arch])], cwd=objects)

    return cache.entry("qemu", [stock, models], "linking QEMU", build, keep=12) / name


def firmware_folders(arch: Arch) -> list[Path]:
    if arch != X86_64:
        return []
    share = apt.unpack(apt.Archive(), "seabios", "qemu-system-data") / "usr/share"
    return [share / "seabios", share / "qemu"]
