# SPDX-License-Identifier: MIT
"""Debian packages: build tools are installed on the host, all else is unpacked into the cache."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache as memoize
from pathlib import Path

from . import cache
from .arch import HOST
from .host import LabError, Log, output, say

BASE_SUITE = "bookworm"

_KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"
_LISTS_MAX_AGE_SECONDS = 3600
# Mirrors list files of bullseye's security archive that they do not serve; the rest have none.
_WITHOUT_SECURITY = ("bullseye", "sid", "unstable", "experimental")


def _provided() -> set[str]:
    """Return the other names of installed packages, such as those of an earlier release."""
    records = output(["dpkg-query", "--show", "--showformat=${db:Status-Status} ${Provides}\n"])
    lists = re.findall(r"^installed (.+)", records, re.MULTILINE)
    return {item.split()[0] for items in lists for item in items.split(", ")}


def _missing(names: list[str]) -> list[str]:
    if not shutil.which("dpkg-query"):
        raise LabError("the lab needs apt and dpkg: run it on Debian 12 or 13, or in a container")
    query = ["dpkg-query", "--show", "--showformat=${Package} ${db:Status-Status}\n", *names]
    states = subprocess.run(query, capture_output=True, text=True, check=False).stdout.splitlines()
    absent = [name for name in names if f"{name} installed" not in states]
    provided = _provided() if absent else set()
    return [name for name in absent if name not in provided]


def install(packages: Iterable[str]) -> None:
    """Install on the host those of the packages that it lacks."""
    names = sorted(set(packages))
    if not _missing(names):
        return
    with cache.workspace("install", [], "installing packages", keep=1) as folder:
        missing = _missing(names)
        if not missing:
            return
        say(f"installing on this host: {' '.join(missing)}")
        apt_get = [*_become_root(missing), "env", "DEBIAN_FRONTEND=noninteractive", "apt-get"]
        apt_get += ["-q", "-oDPkg::Lock::Timeout=600"]
        log = Log(folder / ".log", "installing packages")
        try:
            log.run([*apt_get, "update"])
        except LabError:
            say("apt-get update failed; trying with the package lists at hand")
        log.run([*apt_get, "install", "--yes", "--no-install-recommends", *missing])


def _become_root(missing: list[str]) -> list[str]:
    if os.geteuid() == 0:
        return []
    if shutil.which("sudo") and subprocess.call(["sudo", "true"], stdout=sys.stderr) == 0:
        return ["sudo"]
    raise LabError(f"sudo is not available; as root, run: apt-get install {' '.join(missing)}")


@memoize
def _mirrors() -> tuple[str, str]:
    """Return the addresses of Debian's main and security archives."""
    main = os.environ.get("PEERDMA_MIRROR", "").rstrip("/")
    if main:
        return main, f"{main}-security"
    query = ["apt-get", "indextargets", "--no-release-info", "--format", "$(RELEASE) $(REPO_URI)"]
    found: dict[str, str] = {}
    for line in output([*query, "Component: main"]).splitlines():
        match = re.fullmatch(r"(?:bookworm|trixie|(?:old)*stable)(-security)? (\S+)", line)
        if match:
            found.setdefault(match[1] or "main", match[2].rstrip("/"))
    if "main" not in found:
        raise LabError("apt's sources name no Debian mirror; set PEERDMA_MIRROR to the URL of one")
    return found["main"], found.get("-security", f"{found['main']}-security")


@dataclass(frozen=True)
class Archive:
    """A part of Debian. The architecture "source" stands for source packages."""

    suite: str = BASE_SUITE
    arch: str = HOST.debian
    component: str = "main"

    def sources(self) -> str:
        main, security = _mirrors()
        release = self.suite.removesuffix("-backports")
        places = [(main, release)]
        if release != self.suite:
            places.append((main, self.suite))
        elif self.arch != "source" and release not in _WITHOUT_SECURITY:
            places.append((security, f"{release}-security"))
        kind = "deb-src" if self.arch == "source" else "deb"
        return "".join(
            f"{kind} [signed-by={_KEYRING}] {uri} {suite} {self.component}\n"
            for uri, suite in places
        )

    @contextmanager
    def open(self, log: Log) -> Iterator[Index]:
        """Lend this archive's package lists, which are kept apart from the host's."""
        install(["debian-archive-keyring"])
        sources = self.sources()
        title = f"downloading from {self.suite}"
        with cache.workspace("lists", [self.arch, sources], title, keep=12) as folder:
            index = Index(self, folder, log)
            index.refresh(sources)
            yield index


class Index:
    """The signed package lists of one archive."""

    def __init__(self, archive: Archive, folder: Path, log: Log) -> None:
        arch = HOST.debian if archive.arch == "source" else archive.arch
        self._archive = archive
        self._folder = folder
        self._log = log
        self._options = [
            f"-oDir::Etc::SourceList={folder}/sources.list",
            "-oDir::Etc::SourceParts=-",
            "-oDir::Etc::Preferences=-",
            f"-oDir::Etc::PreferencesParts={folder}/preferences.d",
            f"-oDir::State::Lists={folder}/lists",
            "-oDir::State::status=/dev/null",
            f"-oDir::Cache={folder}",
            "-oDir::Cache::pkgcache=pkgcache.bin",
            f"-oAPT::Architecture={arch}",
            f"-oAPT::Architectures={arch}",
            f"-oAPT::Default-Release={archive.suite if 'backports' in archive.suite else ''}",
            "-oAcquire::Languages=none",
            "-oAcquire::Retries=3",
        ]

    def refresh(self, sources: str) -> None:
        stamp = self._folder / "updated"
        if stamp.exists() and stamp.stat().st_mtime > time.time() - _LISTS_MAX_AGE_SECONDS:
            return
        (self._folder / "lists/partial").mkdir(parents=True, exist_ok=True)
        (self._folder / "preferences.d").mkdir(exist_ok=True)
        (self._folder / "sources.list").write_text(sources)
        self._log.run(["apt-get", "-q", *self._options, "update", "--error-on=any"])
        stamp.touch()

    def depends(self, *packages: str) -> list[str]:
        """Return the names that packages depend on, taking the first of any alternatives."""
        record = output(["apt-cache", *self._options, "show", "--no-all-versions", *packages])
        fields = re.findall(r"^(?:Pre-)?Depends: (.*)", record, re.MULTILINE)
        return [re.split(r"[ :]", item)[0] for field in fields for item in field.split(", ")]

    def libraries(self, packages: Iterable[str]) -> set[str]:
        """Return the libraries that these packages need, directly or through each other."""
        found: set[str] = set()
        pending = set(packages)
        while pending:
            pending = {name for name in self.depends(*pending) if "lib" in name} - found
            found |= pending
        return found

    def unpack(self, package: str, folder: Path) -> None:
        self.unpack_all([package], folder)

    def unpack_all(self, packages: Iterable[str], folder: Path) -> None:
        self._log.run(["apt-get", "-q", *self._options, "download", *packages], cwd=folder)
        for deb in sorted(folder.glob("*.deb")):
            self._log.run(["dpkg-deb", "--extract", deb, folder])
            deb.unlink()

    def unpack_source(self, package: str, tree: Path) -> None:
        """Unpack a source package as the new folder tree, with Debian's patches applied."""
        install(["dpkg-dev"])
        downloads = tree.with_name("downloads")
        downloads.mkdir()
        fetch = ["apt-get", "-q", *self._options, "source", "--download-only", package]
        self._log.run(fetch, cwd=downloads)
        self._log.run(["dpkg-source", "--extract", "--no-copy", *downloads.glob("*.dsc"), tree])
        shutil.rmtree(downloads)


def unpack(archive: Archive, *packages: str) -> Path:
    """Return a folder that holds the files of these packages."""

    def build(folder: Path, log: Log) -> None:
        with archive.open(log) as index:
            for package in packages:
                if archive.arch == "source":
                    index.unpack_source(package, folder / package)
                else:
                    index.unpack(package, folder)

    title = f"unpacking {', '.join(packages)} ({archive.suite}, {archive.arch})"
    return cache.entry("package", [archive, packages], title, build, keep=24)
