# SPDX-License-Identifier: MIT
"""QEMU's command line and process.

QEMU reaches everything through inherited descriptors, so a run has no files or sockets to clean up.
"""

from __future__ import annotations

import os
import signal
import socket
import subprocess
import tempfile
from pathlib import Path
from typing import BinaryIO

from . import apt, devices, initramfs
from .arch import X86_64
from .build import Parts
from .host import die_with_parent, output
from .options import Options

# In the order of their port numbers, which lab/guest/channel.h and lab-ctl know.
_VIRTIO_PORTS = ("main", "input", "control")

_KERNEL_ARGUMENTS = [
    # Stop at the first oops, and put warnings on the console in case init cannot relay them.
    "panic=-1 oops=panic loglevel=5 sysrq_always_enabled",
    "printk.time=1 printk.devkmsg=on log_buf_len=4M",
    # These only save time.
    "mitigations=off init_on_alloc=0 cryptomgr.notests audit=0",
]
# DMA debugging grows its pool as needed.
_DEBUG_ARGUMENTS = ["dma_debug_entries=4096"]
_X86_ARGUMENTS = ["console=ttyS0", "no_timer_check", "tsc=reliable"]
# With a device tree, Linux asks for ACS only after it has set up the root ports, which would leave
# each device in one IOMMU group with its port.
_ARM64_ARGUMENTS = ["console=ttyAMA0", "nokaslr", "pci=config_acs=111x1@pci:1b36:000c"]


def _kernel_arguments(options: Options) -> str:
    words = _KERNEL_ARGUMENTS + (_X86_ARGUMENTS if options.arch == X86_64 else _ARM64_ARGUMENTS)
    if options.iommu != "off":
        strict = options.iommu == "strict"
        words += ["iommu.passthrough=0", f"iommu.strict={int(strict)}"]
        if options.arch == X86_64:
            # VT-d follows iommu.strict only from Linux 5.13.
            words.append("intel_iommu=on" + ",strict" * (strict and options.kernel == "5.10"))
    if options.kernel == "debug":
        # Poison shows DMA into freed pages. It is slow, and a strict IOMMU shows the same.
        words += _DEBUG_ARGUMENTS + ["page_poison=1"] * (options.iommu != "strict")
    return " ".join(words + ["ignore_loglevel"] * options.verbose + options.append)


def _x86_board(options: Options, kvm: bool) -> list[str]:
    board = "q35,sata=off,smbus=off,smm=off,i8042=off" + ",kernel-irqchip=split" * kvm
    # Emulated, "rep movsb" moves a byte at a time, and a fifth level slows every page walk.
    words = ["-machine", board, "-cpu", "host" if kvm else "max,-erms,-la57"]
    words += ["-global", "ICH9-LPC.acpi-pci-hotplug-with-bridge-support=off"]
    words += ["-global", "q35-pcihost.pci-hole64-size=256G"]
    if options.iommu != "off":
        # Caching mode stays off, because Linux answers it by forcing strict invalidation.
        words += ["-device", "intel-iommu,intremap=on,aw-bits=48"]
    return words


def _arm64_board(options: Options, kvm: bool) -> list[str]:
    board = "virt,gic-version=3,its=on" + ",iommu=smmuv3" * (options.iommu != "off")
    # The Cortex-A76 is close to Orin's cores, has 16 KiB pages, and lacks the costly extensions.
    return ["-machine", board, "-cpu", "host" if kvm else "cortex-a76"]


def _board(options: Options, kvm: bool) -> list[str]:
    words = ["-nodefaults", "-no-user-config", "-display", "none", "-no-reboot"]
    words += ["-accel", "kvm" if kvm else "tcg"]
    words += ["-smp", str(options.cpus), "-m", f"{options.memory_mib}M"]
    words += ["-icount", "shift=0,sleep=off"] * options.icount
    return words + (_x86_board if options.arch == X86_64 else _arm64_board)(options, kvm)


def _shares(parts: Parts) -> list[str]:
    words = []
    for number, (name, folder) in enumerate(parts.shares.items()):
        path = str(folder).replace(",", ",,")
        spec = f"local,id={name},path={path},security_model=none,multidevs=remap"
        words += ["-fsdev", spec + ",readonly=on" * (name == "packages")]
        device = f"virtio-9p-pci,bus=pcie.0,addr=2.{number},multifunction=on,disable-legacy=on"
        words += ["-device", f"{device},fsdev={name},mount_tag={name}"]
    return words


class Machine:
    """A running QEMU, and our end of each connection to it."""

    def __init__(self, options: Options, parts: Parts, kvm: bool) -> None:
        self.layout = devices.arrange(parts.devices)
        self.sockets: dict[str, socket.socket] = {}
        self._inherited: list[int] = []
        # The SMMU reports its faults only to QEMU's log of guest errors.
        log_read, log_write = os.pipe()
        self.error_log = os.fdopen(log_read, "rb")
        self._board = _board(options, kvm)
        self.command = [str(parts.qemu), *self._board, *self._connections()]
        self.command += ["-d", "guest_errors", "-D", self._pass_on(log_write)]
        self.command += [*self._boot_files(options, parts), *_shares(parts), *self._drives()]
        self.command += [*self.layout.arguments, *options.qemu]
        self.process = subprocess.Popen(
            self.command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            pass_fds=self._inherited,
            start_new_session=True,  # Ctrl-C is for COMMAND
            preexec_fn=die_with_parent(signal.SIGKILL),  # noqa: PLW1509 (it takes no lock)
        )
        for fd in self._inherited:
            os.close(fd)

    def _pass_on(self, fd: int) -> str:
        self._inherited.append(fd)
        return f"/proc/self/fd/{fd}"

    def _memory_file(self, name: str) -> tuple[BinaryIO, str]:
        fd = os.memfd_create(name)
        return os.fdopen(fd, "wb", closefd=False), self._pass_on(fd)

    def _connections(self) -> list[str]:
        words = []
        for name in ("console", "monitor", *_VIRTIO_PORTS):
            self.sockets[name], theirs = socket.socketpair()
            words += ["-chardev", f"socket,id={name},fd={theirs.fileno()}"]
            self._pass_on(theirs.detach())
        words += ["-serial", "chardev:console", "-mon", "monitor,mode=control"]
        words += ["-device", "virtio-serial-pci,bus=pcie.0,addr=1,disable-legacy=on,max_ports=4"]
        for number, name in enumerate(_VIRTIO_PORTS, 1):
            words += ["-device", f"virtserialport,chardev={name},nr={number}"]
        return words

    def _boot_files(self, options: Options, parts: Parts) -> list[str]:
        file, path = self._memory_file("initramfs")
        with file:
            initramfs.write(file, options, parts, self.layout.images)
        words = [word for folder in parts.firmware for word in ("-L", str(folder))]
        if options.noncoherent:
            words += ["-dtb", self._noncoherent_tree(options, parts)]
        words += ["-kernel", str(parts.kernel.image), "-initrd", path]
        return [*words, "-append", _kernel_arguments(options)]

    def _noncoherent_tree(self, options: Options, parts: Parts) -> str:
        """Have QEMU write the board's device tree, and take dma-coherent off the PCI host."""
        apt.install(["device-tree-compiler"])
        with tempfile.TemporaryDirectory() as folder:
            tree = Path(folder, "board.dtb")
            output([parts.qemu, *self._board, "-machine", f"dumpdtb={tree}"])
            output(["fdtput", "--delete", tree, "/pcie@10000000", "dma-coherent"])
            file, path = self._memory_file("board.dtb")
            with file:
                file.write(tree.read_bytes())
        return path

    def _drives(self) -> list[str]:
        words = []
        for name, contents in self.layout.images.items():
            file, path = self._memory_file(name)
            with file:
                file.write(contents)
            words += ["-blockdev", f"file,node-name={name},filename={path},locking=off"]
        return words
