# SPDX-License-Identifier: MIT
"""Turns `--gpu KIND[,key=value]...` into QEMU devices and guest modules."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

KINDS = ("discrete", "geforce", "jetson", "none")


@dataclass(frozen=True)
class Plan:
    """QEMU -device specifications, and modprobe arguments in load order."""

    devices: list[str] = field(default_factory=list)
    modules: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class _Choice:
    words: tuple[str, ...]

    def accepts(self, value: str) -> bool:
        return value in self.words

    def __str__(self) -> str:
        return " or ".join(self.words)


@dataclass(frozen=True)
class _Number:
    low: int
    high: int
    step: int = 1

    def accepts(self, value: str) -> bool:
        # The kernel and QEMU would read a leading zero as octal.
        if not re.fullmatch(r"0|[1-9][0-9]{0,9}", value):
            return False
        return int(value) in range(self.low, self.high + 1, self.step)

    def __str__(self) -> str:
        kind = "a number" if self.step == 1 else f"a multiple of {self.step}"
        return f"{kind} from {self.low} to {self.high}"


class _Version:
    def accepts(self, value: str) -> bool:
        return re.fullmatch(r"[0-9]{3}(\.[0-9]{1,3}){1,2}", value) is not None

    def __str__(self) -> str:
        return "a version such as 550.54.14"


_FLAG = _Choice(("0", "1"))
_MILLISECONDS = _Number(0, 600_000)

# The IDs by which NVIDIA's driver knows each Arm host.
_HOSTS = {
    "altra": "vendor=0x1def,device=0xe100,revision=4",
    "altra-rev0": "vendor=0x1def,device=0xe100,revision=0",
    "ampereone": "vendor=0x1def,device=0xe200",
    "bluefield3": "vendor=0x15b3,device=0xa2da",
    "grace": "vendor=0x10de,device=0x22b2",
}

_Rules = Mapping[str, "_Choice | _Number | _Version"]

_JETSON_SETTINGS: _Rules = {"jetpack5": _FLAG, "thor": _FLAG}
_DISCRETE_SETTINGS: _Rules = {
    "bar1_mib": _Number(1, 65536),
    "bar1_reuse": _FLAG,
    "bar1_uncached": _FLAG,
    "coherent": _FLAG,
    "coherent_bar": _FLAG,
    "coherent_online": _FLAG,
    "count": _Number(1, 4),
    "defer_close_ms": _MILLISECONDS,
    "dmabuf": _FLAG,
    "dmabuf_dynamic": _FLAG,
    "dmabuf_fence_ms": _MILLISECONDS,
    "dmabuf_mmap": _FLAG,
    "dmabuf_moves": _FLAG,
    "dmabuf_untranslated": _FLAG,
    "driver_version": _Version(),
    "flavour": _Choice(("open", "proprietary")),
    "geforce": _FLAG,
    "host": _Choice(tuple(_HOSTS)),
    "memory_mib": _Number(2, 65536, 2),
    "p2p": _FLAG,
    "pause_timeout_ms": _MILLISECONDS,
    "put_fails": _FLAG,
    "reuse_tables": _FLAG,
    "scatter": _Choice(("none", "all", "fourth")),
    "switch": _FLAG,
    "table_minor": _Number(0, 65535),
    "table_version": _Number(0, 65535),
}


def _parse(words: list[str], rules: _Rules) -> dict[str, str]:
    settings = {}
    for word in words:
        key, _, value = word.partition("=")
        if key not in rules:
            raise ValueError(f"unknown GPU setting '{key}': choose from {', '.join(rules)}")
        if not rules[key].accepts(value):
            raise ValueError(f"GPU setting {key} must be {rules[key]}, not '{value}'")
        settings[key] = value
    return settings


def _modprobe(module: str, settings: dict[str, str]) -> str:
    return " ".join([module, *(f"{key}={value}" for key, value in settings.items())])


def _behind_switch(gpus: list[str]) -> list[str]:
    """Give each GPU a port of one switch, which has a spare port for a card."""
    ports = [f"gpu-port{number}" for number in range(len(gpus))] + ["beside-gpu"]
    devices = ["x3130-upstream,id=gpu-switch"]
    for number, port in enumerate(ports):
        devices.append(f"lab-switch-port,id={port},bus=gpu-switch,chassis=9,slot={number}")
    return devices + [f"{gpu},bus=gpu-port{number}" for number, gpu in enumerate(gpus)]


def _discrete(settings: dict[str, str]) -> Plan:
    count = int(settings.pop("count", "1"))
    device = "lab-gpu"
    if "memory_mib" in settings:
        device += f",memory_mib={settings.pop('memory_mib')}"
    if "bar1_mib" in settings:
        # A BAR's size is a power of two. The driver leaves the excess unused.
        device += f",bar1_mib={1 << (int(settings['bar1_mib']) - 1).bit_length()}"
    devices = [f"{device},serial={serial}" for serial in range(count)]
    if settings.pop("switch", "0") == "1":
        devices = _behind_switch(devices)
    if "host" in settings:
        devices.append(f"lab-host-bridge,bus=pcie.0,addr=0x1e,{_HOSTS[settings.pop('host')]}")
    return Plan(devices, [_modprobe("nvidia", settings)])


def plan(spec: str) -> Plan:
    """Raises ValueError, with a message for the user, if the specification is wrong."""
    kind, *words = spec.split(",")
    if kind not in KINDS:
        raise ValueError(f"unknown GPU '{kind}': choose from {', '.join(KINDS)}")
    if kind == "discrete":
        return _discrete(_parse(words, _DISCRETE_SETTINGS))
    if kind == "geforce":
        return _discrete({"geforce": "1", **_parse(words, _DISCRETE_SETTINGS)})
    if kind == "jetson":
        return Plan(modules=[_modprobe("nvmap", _parse(words, _JETSON_SETTINGS))])
    if words:
        raise ValueError(f"GPU '{kind}' has no settings: remove '{','.join(words)}'")
    return Plan()
