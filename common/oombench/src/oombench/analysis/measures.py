"""What can be read from a record by name, and a case's records in a phrase."""

import statistics
from collections import Counter
from collections.abc import Sequence
from typing import Any

from oombench.analysis import units
from oombench.formats.record import Record, Slope
from oombench.formats.timeline import COMPANIONS
from oombench.leak.rule import FEW, LEAST_BYTES, MANY, NOTABLE_BYTES
from oombench.text import duration
from oomkit.sizes import format_size

_FIELDS = frozenset(
    {
        *("benchmark", "case", "environment", "device", "repeat", "outcome", "steps"),
        *("wall_s", "cpu_s", "gpu_share", "limit_bytes", "exit_code"),
        *("peak_host_bytes", "peak_device_bytes", "peak_card_bytes"),
    }
)
_GROWTH = {"growth_bytes_per_step": "bytes_per_step", "growth_bytes_per_s": "bytes_per_s"}
_COMPANIONS = {f"{column}_per_step": column for column in COMPANIONS}
FAILURE_FIELDS = {
    "failure_kind": "kind",
    "failure_step": "step",
    "failure_time_s": "time_s",
    "requested_bytes": "requested_bytes",
}
NAMES = sorted({"leak", *_FIELDS, *_GROWTH, *_COMPANIONS, *FAILURE_FIELDS})  # that `measure` knows
_OOM_NAMES = {"device_oom": "device OOM", "shm_exhausted": "/dev/shm full"}


def measure(record: Record, name: str) -> Any:
    """A field, a metric, a figure of the growth or the failure, or else a parameter."""
    if name == "leak":
        return leak(record)
    if name in _FIELDS:
        return getattr(record, name)
    if name in record.metrics:
        return record.metrics[name]
    if name in _GROWTH:
        return getattr(record.growth, _GROWTH[name])
    if name in FAILURE_FIELDS:
        return getattr(record.failure, FAILURE_FIELDS[name], None)
    if name in _COMPANIONS:
        return record.growth.companions.get(_COMPANIONS[name], Slope()).per_step
    return record.params.get(name)


def leak(record: Record) -> bool | None:
    """Its verdict, unless it has too few steps for one. Stored records may be of a laxer rule."""
    steps, rate = record.steps or 0, record.growth.bytes_per_step
    if rate is None or record.outcome == "oom" or steps > MANY:
        return record.leak
    is_enough = steps > FEW if record.leak else rate * steps < NOTABLE_BYTES
    return record.leak if is_enough else None


def leaks(records: Sequence[Record]) -> str:
    """Such as "yes", or "no, can't tell" where the repeats disagree."""
    words = {leak_word(record) for record in records if record.outcome != "skipped"}
    return ", ".join(sorted(words, reverse=True)) or units.UNKNOWN


def leak_word(record: Record) -> str:
    """A case that marks no steps may load, or do several things in turn, so it only "grew"."""
    if (verdict := leak(record)) is None:
        return "can't tell"
    return "no" if not verdict else "yes" if record.steps else "grew"


def numbers(records: Sequence[Record], name: str) -> list[float]:
    """The values of `name` in the records that have one."""
    return [value for record in records if units.is_number(value := measure(record, name))]


def typical(records: Sequence[Record], name: str) -> Any:
    """The median of numbers; of anything else, the different values. None if there is none."""
    if found := numbers(records, name):
        return statistics.median(found)
    values = [value for record in records if (value := measure(record, name)) is not None]
    written = dict.fromkeys(units.write(name, value) for value in values)
    return ", ".join(written) or None


def outcomes(records: Sequence[Record]) -> str:
    """Such as "ok", or "2 ok, 1 oom" where the repeats disagree."""
    counts = Counter(record.outcome for record in records)
    if len(counts) == 1:
        return records[0].outcome
    return ", ".join(f"{amount} {outcome}" for outcome, amount in sorted(counts.items()))


def summary(records: Sequence[Record]) -> str:
    """Such as "OOM at step 5, +250 MiB a step" or "finished, peak 1.10 GiB, flat (…)"."""
    if not records:
        return "not run"
    if len({record.outcome for record in records}) > 1:
        return f"repeats disagree ({outcomes(records)})"
    if records[0].outcome == "skipped":
        return f"skipped ({records[0].reason})"
    parts = [ending(records)]
    verdicts = set(map(leak, records))
    if any(record.thrashing for record in records) and records[0].outcome != "oom":
        parts.append("thrashed")
    if verdicts == {True}:
        parts.append(_rate(records) or "leaking")
    elif verdicts == {False} and records[0].outcome == "ok":
        rate = _rate_and_length(records)
        rise = max((r.growth.bytes_per_step or 0) * (r.steps or 0) for r in records)
        shape = "flat" if rise < LEAST_BYTES else "no lasting growth"
        parts.append(f"{shape} ({rate})" if rate else shape)
    return ", ".join(parts)


def ending(records: Sequence[Record]) -> str:
    outcome = records[0].outcome
    if outcome == "ok":
        host, device = typical(records, "peak_host_bytes"), typical(records, "peak_device_bytes")
        peak = f", peak {format_size(host)}" if host else ""
        return f"finished{peak}" + (f" and {format_size(device)} on the GPU" if device else "")
    if outcome == "unknown":
        return f"not seen to its end{_after(typical(records, 'wall_s'))}"
    if outcome == "timeout":
        return f"timed out{_after(typical(records, 'wall_s'))}"
    kind = typical(records, "failure_kind")
    if outcome == "error":
        return f"error ({kind})" if kind and kind != "other" else "error"
    name = _OOM_NAMES.get(kind, "OOM")
    if steps := numbers(records, "failure_step"):
        return f"{name} at step {statistics.median_low(steps):,}"
    return name + _after(typical(records, "failure_time_s") or typical(records, "wall_s"))


def _after(seconds: float | None) -> str:
    return "" if seconds is None else f" after {duration(seconds)}"


def _rate(records: Sequence[Record]) -> str | None:
    for name, per in (("growth_bytes_per_step", "a step"), ("growth_bytes_per_s", "a second")):
        if rates := numbers(records, name):
            return f"{units.signed_size(statistics.median(rates))} {per}"
    return None


def _rate_and_length(records: Sequence[Record]) -> str | None:
    if not (rate := _rate(records)):
        return None
    if numbers(records, "growth_bytes_per_step") and (steps := numbers(records, "steps")):
        return f"{rate} over {units.count(int(min(steps)), 'step')}"
    return f"{rate} over {duration(typical(records, 'wall_s') or 0)}"
