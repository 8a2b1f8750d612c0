"""A job's limit on host memory: who keeps it, and what shows that the job went past it."""

import os
import signal
import time
from contextlib import ExitStack

from oombench.machine import cgroup
from oombench.machine.cgroup import Cgroup
from oombench.machine.proc import Process, read_process
from oombench.supervisor.job import Job
from oombench.supervisor.meters import CgroupMeter, meter_without_cgroup

_DYING_S = 3.0  # the kernel counts a kill before its victim has gone


class Limit:
    def __init__(self, job: Job, cleanup: ExitStack) -> None:
        around, wanted = cgroup.own(job.pid), job.memory_bytes
        around_bytes = around.limit() if around else None
        self.bytes = min(filter(None, (wanted, around_bytes)), default=None)
        self.made = (
            cgroup.create(job.owner, wanted, job.harness_pid) if job.meter == "auto" else None
        )
        if self.made and not job.passthrough:
            cleanup.callback(self.made.remove)
        around = cgroup.own(job.pid)  # systemd may have moved us
        # The cgroup that holds the job and nothing else of any size.
        self._exclusive = around if job.meter == "container" else self.made
        self._counter = self._exclusive or around
        self._kills_before = self._kills()
        self._shared = _SharedCounter(around) if around and around_bytes else None
        kept_by = self._exclusive if _keeps(self._exclusive, wanted) else None
        self.kept_by = kept_by
        self.watchdog_bytes = None if kept_by else wanted
        self.meter = CgroupMeter(kept_by) if kept_by else meter_without_cgroup(wanted)

    def kernel_has_killed(self, processes: list[Process], exit_code: int | None) -> bool:
        if self._exclusive or exit_code in (-signal.SIGKILL, 128 + signal.SIGKILL):
            return self._kills() > self._kills_before
        return self._shared is not None and self._shared.counts_one_of(processes)

    def was_passed_unseen(self, peak_bytes: int) -> bool:
        """What the kernel would have stopped is no success for having missed the watchdog."""
        if self.watchdog_bytes is None or peak_bytes <= self.watchdog_bytes:
            return False
        # Every job starts as a copy of us, and its mark remembers that.
        us = read_process(os.getpid())
        return us is None or peak_bytes > max(us.high_water_bytes, us.bytes + us.file_bytes)

    def _kills(self) -> int:
        return self._counter.oom_kills() if self._counter else 0


class _SharedCounter:
    """The kills in a cgroup that others are in too. The kernel takes the largest process, so a
    kill is the job's if the largest of those that have gone with it was."""

    def __init__(self, group: Cgroup) -> None:
        self._group, self._kills = group, group.oom_kills()
        self._before: dict[int, tuple[int, bool]] = {}  # size, and whether it is the job's
        self._rose_at: float | None = None

    def counts_one_of(self, processes: list[Process]) -> bool:
        now = {process.pid: (process.bytes, True) for process in processes}
        others = (read_process(pid) for pid in self._group.pids() if pid not in now)
        now |= {other.pid: (other.bytes, False) for other in others if other}
        if (kills := self._group.oom_kills()) > self._kills:
            self._kills, self._rose_at = kills, time.monotonic()
        if self._rose_at is None:
            self._before = now
            return False
        gone = [seen for pid, seen in self._before.items() if pid not in now]
        if gone or time.monotonic() - self._rose_at > _DYING_S:
            self._before, self._rose_at = now, None
        return max(gone, default=(0, False))[1]


def _keeps(group: Cgroup | None, limit: int | None) -> bool:
    """An engine starts a container even where it can't set the limit, or turn swap off."""
    if group is None or not group.can_measure():
        return False
    return limit is None or ((group.limit() or limit + 1) <= limit and not group.can_swap())
