# SPDX-License-Identifier: MIT
"""Gathers everything that one run needs, from the cache or by building it."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from . import apt, kernels, litepcie, modules, packages, programs, python, qemu
from .arch import Arch
from .options import Options


@dataclass(frozen=True)
class Parts:
    qemu: Path
    firmware: list[Path]
    devices: list[str]  # QEMU's specs
    gateware: list[Path]  # for each LitePCIe card
    kernel: kernels.Kernel
    userland: Path  # Debian's busybox and C library
    jansson: Path
    init: Path
    module_tree: Path
    gpu_modules: list[Path]
    product_modules: list[Path]
    extra_modules: list[Path]
    product: Path | None
    libcuda: Path | None
    programs: list[Path]
    python: list[Path]  # root folders, if any program is in Python
    shares: dict[str, Path]  # those of the options, and the packages


def _programs(options: Options, product: Path | None, libcuda: Path | None) -> list[Path]:
    libraries = [product / "usr/lib/libpeerdma.so"] if product else []
    libraries += [libcuda] if libcuda else []
    return [
        programs.program(options.arch, path, libraries) if path.suffix == ".c" else path
        for path in options.programs
    ]


def _devices(options: Options, gateware: list[Path]) -> list[str]:
    built = enumerate(zip(options.litepcie_cards, gateware))
    specs = (litepcie.device(card, number, folder) for number, (card, folder) in built)
    return [next(specs) if litepcie.parse(spec) else spec for spec in options.devices]


def _python(options: Options, product: Path | None) -> list[Path]:
    if not any(path.suffix == ".py" for path in options.programs):
        return []
    system = python.system(programs.suite(), options.arch)
    if product is None:
        return [system]
    return [
        system,
        python.package(programs.suite(), options.arch, product / "usr/lib/libpeerdma.so"),
    ]


def _userland(arch: Arch) -> Path:
    files = apt.unpack(
        apt.Archive(programs.suite(), arch.debian), "busybox-static", "libc6", "libgcc-s1"
    )
    return files if (files / "bin").exists() else files / "usr"


def _jansson(arch: Arch) -> Path:
    files = apt.unpack(apt.Archive(programs.suite(), arch.debian), "libjansson4")
    return files / "usr/lib" / arch.triplet / "libjansson.so.4"


def _shares(options: Options) -> dict[str, Path]:
    if not options.packages:
        return options.shares
    arch = options.arch
    files = packages.root(programs.suite(), arch, options.packages, _userland(arch))
    return {**options.shares, "packages": files}


def everything(options: Options) -> Parts:
    arch = options.arch
    # One apt-get call, and at most one password prompt, before the long builds begin.
    apt.install([*qemu.PACKAGES, *arch.toolchain, "kmod", "libelf1", "zstd"])
    emulator = qemu.program(arch)
    kernel = kernels.get(options.kernel, arch)
    gpu_build = modules.gpu(kernel) if options.gpu_modules else None
    product_build = None if options.bare else modules.product(kernel, options.coverage)
    exporters = [built for built in (gpu_build, product_build) if built]
    extras = [modules.extra(kernel, folder, exporters) for folder in options.modules]
    product = None if options.bare else programs.product(arch, options.tests)
    libcuda = programs.libcuda(arch)
    gpu_modules, product_modules = modules.files_in(gpu_build), modules.files_in(product_build)
    gateware = [litepcie.gateware(card) for card in options.litepcie_cards]
    return Parts(
        qemu=emulator,
        firmware=qemu.firmware_folders(arch),
        devices=_devices(options, gateware),
        gateware=gateware,
        kernel=kernel,
        userland=_userland(arch),
        jansson=_jansson(arch),
        init=programs.init(arch),
        module_tree=modules.installed(kernel, gpu_modules + product_modules),
        gpu_modules=gpu_modules,
        product_modules=product_modules,
        extra_modules=[module for built in extras for module in modules.files_in(built)],
        product=product,
        libcuda=libcuda,
        programs=_programs(options, product, libcuda),
        python=_python(options, product),
        shares=_shares(options),
    )
