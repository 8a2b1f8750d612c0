"""A trial that is out of memory, and that the kernel does not kill.

With a few MiB left, the kernel drops the pages of the trial's own code and reads them back, which
counts as progress. That can go on for minutes.
"""

from oombench.formats.timeline import Sample
from oombench.machine.cgroup import Cgroup

FULL_SHARE = 0.99
LASTING_S = 10.0
_NEAR_SHARE = 0.8  # a sample leaves out the supervisor, which may share the cgroup


class Thrashing:
    def __init__(self, group: Cgroup, limit: int) -> None:
        self._group, self._limit = group, limit
        self._faults = 0
        self._last_well: Sample | None = None

    def has_lasted(self, sample: Sample) -> bool:
        """Whether for LASTING_S the limit was full, pages were read back and no step ended."""
        well = self._last_well
        if not self._goes_on(sample) or well is None or sample.step != well.step:
            well = self._last_well = sample
        return sample.time_s - well.time_s >= LASTING_S

    def _goes_on(self, sample: Sample) -> bool:
        if sample.host_bytes < _NEAR_SHARE * self._limit:
            return False
        before, self._faults = self._faults, self._group.major_faults()
        usage = self._group.usage()
        # The page tables of 30 forked workers take 2% of the limit.
        is_full = usage.held_bytes + usage.kernel_bytes >= FULL_SHARE * self._limit
        return self._faults > before and is_full
