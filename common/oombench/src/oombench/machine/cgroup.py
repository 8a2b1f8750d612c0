"""Memory cgroups, v1 and v2."""

import os
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from oombench.machine import delegation, hierarchy, systemd
from oombench.machine.hierarchy import PREFIX as PREFIX
from oombench.machine.hierarchy import NoCgroup
from oombench.machine.proc import is_full_linux, meminfo, read_file
from oomkit import cgroups


class _Names(NamedTuple):
    peak: str
    limit: str
    swap_limit: str
    statistics: re.Pattern[bytes]


_NAMES = {
    1: _Names(
        "memory.max_usage_in_bytes",
        "memory.limit_in_bytes",
        "memory.memsw.limit_in_bytes",
        re.compile(rb"^total_(rss|shmem|cache) (\d+)", re.M),
    ),
    2: _Names(
        "memory.peak",
        "memory.max",
        "memory.swap.max",
        re.compile(rb"^(anon|shmem|file|slab|pagetables) (\d+)", re.M),
    ),
}


class Usage(NamedTuple):
    held_bytes: int  # anonymous and shared
    shared_bytes: int
    other_bytes: int  # file cache and the kernel's own
    high_water_bytes: int | None  # of all of them together
    kernel_bytes: int = 0  # the part of `other_bytes` that is no file cache


@dataclass(frozen=True)
class Cgroup:
    path: Path
    version: int

    @property
    def meter(self) -> str:
        return f"cgroup-v{self.version}"

    def usage(self) -> Usage:
        names = _NAMES[self.version]
        sizes = {k: int(v) for k, v in names.statistics.findall(self._read("memory.stat"))}
        shared = sizes.pop(b"shmem", 0)
        held = sizes.pop(b"rss" if self.version == 1 else b"anon") + shared
        # Not total usage less `held`: pages on their way in or out would count as cache.
        cache = sizes.pop(b"cache" if self.version == 1 else b"file", 0) - shared
        kernel = sum(sizes.values())
        if self.version == 1:
            with suppress(OSError):
                kernel = int(self._read("memory.kmem.usage_in_bytes"))
        try:
            high_water = int(self._read(names.peak))
        except FileNotFoundError:  # v2 before Linux 5.19
            high_water = None
        return Usage(held, shared, cache + kernel, high_water, kernel)

    def oom_kills(self) -> int:
        return cgroups.oom_kills(self.path, self.version) or 0

    def major_faults(self) -> int:
        """How often a page had to be read from disk. v1 lists its own count before the total."""
        counts = re.findall(rb"pgmajfault (\d+)", self._read("memory.stat"))
        return int(counts[-1]) if counts else 0

    def limit(self) -> int | None:
        """The tightest limit on this cgroup and those above it."""
        limits = [hierarchy.lowest(_NAMES[self.version].limit, cgroups.lineage(self.path))]
        with suppress(OSError):  # v1 also tells of those that a container can't see
            found = re.findall(rb"hierarchical_memory_limit (\d+)", self._read("memory.stat"))
            limits += [int(limit) for limit in found if int(limit) < 2**60]
        return min((limit for limit in limits if limit is not None), default=None)

    def can_measure(self) -> bool:
        """gVisor has a cgroup's files, with nothing behind them."""
        with suppress(OSError, KeyError):
            self.usage()
            return is_full_linux() and (self.path / _NAMES[self.version].limit).exists()
        return False

    def can_swap(self) -> bool:
        """Whether a job could pass the limit unseen, into swap."""
        if not meminfo().get(b"SwapTotal"):
            return False
        swap_limit = hierarchy.lowest(_NAMES[self.version].swap_limit, cgroups.lineage(self.path))
        if self.version == 2:
            return swap_limit != 0
        is_unwilling = hierarchy.words(self.path / "memory.swappiness") == ["0"]
        return not is_unwilling and (swap_limit is None or swap_limit > (self.limit() or 0))

    def pids(self) -> list[int]:
        groups = hierarchy.subtree(self.path)
        return [pid for group in groups for pid in hierarchy.members(group) if pid]

    def join(self) -> None:
        cores = os.sched_getaffinity(0)
        self._write("cgroup.procs", os.getpid())
        with suppress(OSError):
            os.sched_setaffinity(0, cores)  # a move between cpusets resets it

    def child(self, owner: str) -> "Cgroup":
        return Cgroup(self.path / f"{PREFIX}{owner}", self.version)

    def remove(self) -> None:
        # The kernel needs a moment to let go of processes that have just died.
        for _ in range(200):
            for group in hierarchy.subtree(self.path):
                with suppress(OSError):
                    group.rmdir()
            if not self.path.exists():
                break
            time.sleep(0.01)
        delegation.restore(self.path.parent)

    def _set_limit(self, limit: int) -> None:
        names = _NAMES[self.version]
        self._write(names.limit, limit)
        if (self.path / names.swap_limit).exists():
            self._write(names.swap_limit, limit if self.version == 1 else 0)
        elif self.version == 1:
            self._write("memory.swappiness", 0)
        if self.can_swap():
            raise NoCgroup("this kernel can't keep a cgroup out of swap")

    def _read(self, name: str) -> bytes:
        return read_file(f"{self.path}/{name}")

    def _write(self, name: str, value: int) -> None:
        (self.path / name).write_text(str(value))


def own(pid: int | None = None) -> Cgroup | None:
    """The memory cgroup that this process is in, or the process `pid`."""
    if (found := cgroups.own(pid)) is None:
        return None
    path, version = found
    return Cgroup(path.parent if path.name == delegation.ANNEX else path, version)


def find(owner: str) -> list[Cgroup]:
    """The cgroups of every owner that starts with `owner`, wherever they were made."""
    ours = own()
    if ours is None:
        return []
    everywhere = hierarchy.subtree(cgroups.lineage(ours.path)[-1])
    return [Cgroup(p, ours.version) for p in everywhere if p.name.startswith(PREFIX + owner)]


def create(owner: str, limit: int | None, harness_pid: int | None = None) -> Cgroup | None:
    """As `require`, but None where that is not allowed."""
    with suppress(NoCgroup):
        return require(owner, limit, harness_pid)
    return None


def require(owner: str, limit: int | None, harness_pid: int | None = None) -> Cgroup:
    """A new cgroup with swap off under `limit`, and within the limits that we ourselves have.

    On v2 this process may be moved, and with it the harness and its descendants.
    """
    origin = own()
    if not is_full_linux():
        raise NoCgroup("this kernel is a sandbox's, or too old, and keeps no limit")
    if origin is None:
        raise NoCgroup("no memory cgroup is mounted")
    reasons = []
    for place in _places(origin):
        try:
            parent = Cgroup(place or systemd.enter_scope(origin.path), origin.version)
            if place is None:  # the scope has taken over the limits
                origin = parent
            return _make(parent.child(owner), origin, limit, harness_pid)
        except NoCgroup as reason:
            reasons.append(str(reason))
    raise NoCgroup("; ".join(dict.fromkeys(reasons)))


def _places(origin: Cgroup) -> Iterator[Path | None]:
    """Parents for the job's cgroup, the best first. None is a new scope from systemd."""
    if origin.version == 1:
        yield origin.path
        return
    is_systemds = systemd.manages(origin.path)
    if is_systemds:
        yield None
    yield from cgroups.lineage(origin.path)
    if systemd.is_running() and not is_systemds:
        yield None


def _make(new: Cgroup, origin: Cgroup, limit: int | None, harness_pid: int | None) -> Cgroup:
    parent = new.path.parent
    copied = hierarchy.limits_to_copy(origin.path, parent)
    if new.version == 2:
        if "memory" not in hierarchy.words(parent / "cgroup.controllers"):
            raise NoCgroup("the memory controller is not handed down to this cgroup")
        # A move needs this of the cgroup that is above both of its ends.
        if not os.access(parent / "cgroup.procs", os.W_OK):
            raise NoCgroup("this user may not write to the cgroup tree")
        # Dividing a unit that is systemd's would get the whole unit stopped at the first OOM.
        if systemd.manages(parent):
            raise NoCgroup("systemd has not delegated this cgroup")
    try:
        new.path.mkdir()
    except OSError:
        raise NoCgroup("this user may not write to the cgroup tree") from None
    try:
        if new.version == 2:
            delegation.enable(parent, harness_pid)
        new.usage()
        for name, value in copied.items():
            new._write(name, value)
        if limit is not None:
            # Under a tighter limit from above, a v1 job could swap up to its own.
            new._set_limit(min(limit, new.limit() or limit))
    except (OSError, NoCgroup) as error:
        new.remove()
        raise NoCgroup(getattr(error, "strerror", None) or str(error)) from None
    return new
