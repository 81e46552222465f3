# SPDX-License-Identifier: MIT
"""The command line of lab/run."""

from __future__ import annotations

import argparse
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from . import gpu, kernels, litepcie
from .arch import ARCHES, ARM64, Arch
from .host import UsageError

_DEFAULT_CARD = "lab-xdma"
# What most real XDMA cards have in common; docs/lab-cards.md explains each.
_REAL_CARD = "flr=off,keep-settings=off,irq=msi,vectors=1,merge-edges=on,busy-waiting=on"
_ACCELERATORS = ("auto", "kvm", "tcg")
_MIN_MEMORY_MIB = 256


@dataclass(frozen=True)
class Options:
    command: list[str]
    arch: Arch
    kernel: str
    iommu: str
    noncoherent: bool
    devices: list[str]  # the cards, the GPUs, then each --device
    gpu_modules: list[str]
    litepcie_cards: list[litepcie.Card]  # those among the devices
    bare: bool
    tests: bool
    programs: list[Path]
    modules: list[Path]
    packages: list[str]
    shares: dict[str, Path]  # the name of a folder in the guest's root, to the host's folder
    coverage: Path | None
    timeout: float | None
    cpus: int
    memory_mib: int
    append: list[str]
    qemu: list[str]
    accel: str
    icount: bool
    verbose: bool


def _folder(text: str) -> Path:
    if not Path(text).is_dir():
        raise argparse.ArgumentTypeError(f"{text} is not a folder")
    return Path(text).resolve()


def _new_folder(text: str) -> Path:
    with suppress(OSError):
        Path(text).mkdir(parents=True)
    return _folder(text)


def _kbuild_folder(text: str) -> Path:
    folder = _folder(text)
    if not any((folder / name).is_file() for name in ("Kbuild", "Makefile")):
        raise argparse.ArgumentTypeError(f"{text} has no Kbuild or Makefile")
    return folder


def _program(text: str) -> Path:
    if not text.endswith((".c", ".py", ".sh")):
        raise argparse.ArgumentTypeError(f"{text} is not a .c, .py or .sh file")
    if not Path(text).is_file():
        raise argparse.ArgumentTypeError(f"{text} does not exist")
    return Path(text).absolute()


def _package(text: str) -> str:
    if not re.fullmatch(r"[a-z0-9][a-z0-9+.-]+", text):
        raise argparse.ArgumentTypeError(f"{text} is not the name of a Debian package")
    return text


def _seconds(text: str) -> float:
    if not re.fullmatch(r"\d{1,9}(\.\d+)?", text):
        raise argparse.ArgumentTypeError(f"{text} is not a number of seconds")
    return float(text)


def _cpus(text: str) -> int:
    if not text.isdecimal() or not 1 <= int(text) <= 64:
        raise argparse.ArgumentTypeError(f"{text} is not a number from 1 to 64")
    return int(text)


def _mebibytes(text: str) -> int:
    match = re.fullmatch(r"(\d+)([MG])(?:i?B)?", text, re.IGNORECASE)
    size = int(match[1]) << (10 if match[2] in "Gg" else 0) if match else 0
    if size < _MIN_MEMORY_MIB:
        raise argparse.ArgumentTypeError(f"{text} is not a size of {_MIN_MEMORY_MIB}M or more")
    return size


def add_kernel_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--arch", choices=ARCHES, default="x86_64", help="default: %(default)s")
    add("--kernel", choices=kernels.NAMES, default=kernels.DEFAULT, help="default: %(default)s")


def _add_machine_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("the machine").add_argument
    add("--iommu", choices=("strict", "lazy", "off"), default="strict", help="default: strict")
    add("--gpu", metavar="SPEC", default="discrete", help="discrete, jetson, geforce or none")
    add("--card", metavar="SPEC", action="append", help="XDMA properties, real, litepcie or none")
    add("--device", metavar="SPEC", action="append", default=[], help="add a QEMU device")
    add("--noncoherent", action="store_true", help="arm64: declare PCI DMA not cache-coherent")
    add("--cpus", metavar="N", type=_cpus, help="default: 2")
    add("--memory", metavar="SIZE", type=_mebibytes, help="default: 4G, or 2G with --kernel debug")
    add("--append", metavar="ARGS", action="append", default=[], help="add kernel arguments")
    add("--qemu", metavar="ARG", action="append", default=[], help="add one QEMU argument")
    add("--accel", choices=_ACCELERATORS, help="default: $PEERDMA_ACCEL, or auto")
    add("--icount", action="store_true", help="one CPU whose nanoseconds count instructions")


def _add_guest_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("the guest").add_argument
    add("--bare", action="store_true", help="build and load nothing of the product")
    add("--tests", action="store_true", help="put the product's tests and examples on the PATH")
    add(
        "--program",
        metavar="FILE",
        type=_program,
        action="append",
        help="add a .c, .py or .sh file",
    )
    add("--module", metavar="DIR", type=_kbuild_folder, action="append", help="build into /modules")
    add("--package", metavar="NAME", type=_package, action="append", help="add a Debian package")
    add("--share", metavar="DIR", type=_folder, help="mount at /share, and run COMMAND there")
    add("--coverage", metavar="DIR", type=_new_folder, help="write the product modules' gcov files")
    add("--timeout", metavar="SECONDS", type=_seconds, help="0 is none; default: 600")
    add("--verbose", action="store_true", help="copy the kernel's log to standard error")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="lab/run",
        usage="%(prog)s [OPTION]... -- COMMAND...",
        description="Run COMMAND as root in a virtual machine with an IOMMU, a card and a GPU.",
        epilog="docs/lab.md is the manual.",
        allow_abbrev=False,
    )
    add_kernel_options(parser)
    _add_machine_options(parser)
    _add_guest_options(parser)
    return parser


def _split(argv: Sequence[str]) -> tuple[list[str], list[str]]:
    """Part options from COMMAND, and join --qemu to its value, which often begins with a dash."""
    options = []
    words = iter(argv)
    for word in words:
        if word == "--":
            break
        value = next(words, None) if word == "--qemu" else None
        options.append(word if value is None else f"{word}={value}")
    return options, list(words)


def _cards(specs: list[str] | None) -> list[str]:
    if specs and "none" in specs:
        if len(specs) > 1:
            raise UsageError("--card none cannot go with another --card")
        return []
    cards = []
    for spec in specs or [_DEFAULT_CARD]:
        first, _, rest = spec.partition(",")
        if first == "real":
            cards.append(f"{_DEFAULT_CARD},{_REAL_CARD},{rest}".rstrip(","))
        else:
            named = first and "=" not in first
            cards.append(spec if named else f"{_DEFAULT_CARD},{spec}".rstrip(","))
    return cards


def _gpu(spec: str) -> tuple[list[str], list[str]]:
    try:
        plan = gpu.plan(spec)
    except ValueError as error:
        raise UsageError(f"--gpu {spec}: {error}") from error
    return plan.devices, plan.modules


def _check(args: argparse.Namespace) -> None:
    kernels.check(args.kernel, ARCHES[args.arch])
    if args.noncoherent and ARCHES[args.arch] != ARM64:
        raise UsageError("--noncoherent needs --arch arm64")
    if args.coverage and (args.bare or args.kernel != "debug"):
        raise UsageError("--coverage needs --kernel debug, and the product")
    if args.bare and args.tests:
        raise UsageError("--tests needs the product, which --bare leaves out")
    if args.icount and (args.accel == "kvm" or args.cpus not in (None, 1)):
        raise UsageError("--icount needs one emulated CPU; drop --cpus and --accel")
    if os.environ.get("PEERDMA_ACCEL", "") not in ("", *_ACCELERATORS):
        raise UsageError(f"PEERDMA_ACCEL must be one of {', '.join(_ACCELERATORS)}")
    names = [path.stem for path in set(args.program or [])]
    for name in names:
        if names.count(name) > 1:
            raise UsageError(f"two --program files are both called {name}; rename one")


def parse(argv: Sequence[str], needs_command: bool = True) -> Options:
    words, command = _split(argv)
    args, unknown = _parser().parse_known_args(words)
    if unknown:
        hint = "see lab/run --help" if unknown[0].startswith("-") else "put -- before COMMAND"
        raise UsageError(f"unknown argument {unknown[0]}; {hint}")
    if needs_command and not command:
        raise UsageError("no COMMAND; for a shell in the guest, use: lab/run -- sh")
    _check(args)
    gpu_devices, gpu_modules = _gpu(args.gpu)
    devices = [*_cards(args.card), *gpu_devices, *args.device]
    return Options(
        command=command,
        arch=ARCHES[args.arch],
        kernel=args.kernel,
        iommu=args.iommu,
        noncoherent=args.noncoherent,
        devices=devices,
        gpu_modules=gpu_modules,
        litepcie_cards=[card for card in map(litepcie.parse, devices) if card],
        bare=args.bare,
        tests=args.tests,
        programs=args.program or [],
        modules=args.module or [],
        packages=args.package or [],
        shares={name: getattr(args, name) for name in ("share", "coverage") if getattr(args, name)},
        coverage=args.coverage,
        timeout=args.timeout,
        cpus=args.cpus or (1 if args.icount else 2),
        # The sanitizer kernel's boot and leak scan take longer with more memory.
        memory_mib=args.memory or (2048 if args.kernel == "debug" else 4096),
        append=args.append,
        qemu=args.qemu,
        accel="tcg" if args.icount else args.accel or os.environ.get("PEERDMA_ACCEL") or "auto",
        icount=args.icount,
        verbose=args.verbose,
    )
