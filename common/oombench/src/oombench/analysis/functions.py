"""The functions that a rule can call.

A case is named by a string. `'fast@gpu'` fixes the device and `'tf215/fast'` the environment;
otherwise they are those being judged. A function that is undecided makes the verdict
`inconclusive`. A crash proves nothing about memory or speed, so after an `error` only `outcome`,
`kind`, `summary` and the failure's own values decide.

An estimate has `.value`, `.low` and `.high`, compares as its value, and prints with its interval.
`.low` and `.high` need 2 repeats. The filters `size`, `percent` and `seconds` take a number or an
estimate.
"""

import statistics as builtin_statistics
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from oombench.analysis import measures, predictions, repeats, statistics, units
from oombench.analysis.statistics import Estimate, Undecided
from oombench.analysis.studies import Study
from oombench.formats.record import Record

# Each function, with the arguments that name a case.
CASE_ARGUMENTS = {
    **dict.fromkeys(("outcome", "ok", "oom", "kind", "leaks", "value", "rows"), ("case",)),
    **dict.fromkeys(("ran", "column", "summary", "estimate", "values"), ("case",)),
    "ratio": ("a", "b"),
    "lower": ("a", "b"),
    "interval": (),
    "above": (),
}


class NotMeasured(Exception):
    """A case that the rule needs has not run. The message says why."""


class Reference(NamedTuple):
    """A case as a rule names it: [ENVIRONMENT/]CASE[@DEVICE]."""

    environment: str
    case: str
    device: str

    @classmethod
    def parse(cls, text: str) -> "Reference":
        rest, _, device = text.partition("@")
        environment, _, case = rest.rpartition("/")
        return cls(environment, case, device)


@dataclass
class Scope:
    """The records of one study, as a rule sees them from one environment and device."""

    study: Study
    environment: str
    device: str
    consulted: dict[str, None] = field(default_factory=dict)  # cases, in the order of use
    memory: str | None = None  # "device" or "host": on a GPU, only its OOM counts

    def ran(self, case: str) -> bool:
        """Whether it has a record that was not skipped."""
        return bool(self.study.ran(*self._resolve(case)))

    def outcome(self, case: str) -> str:
        """`ok`, `oom`, `timeout` or `error`. Undecided if the repeats disagree."""
        records = self._records(case)
        return _agreed(case, "outcome", [record.outcome for record in records])

    def ok(self, case: str) -> bool:
        """Whether it finished. Undecided if the repeats disagree, or one timed out."""
        return _agreed(case, "outcome", [r.outcome == "ok" for r in self._ended(case)])

    def oom(self, case: str) -> bool:
        """Whether it ran out of memory. Undecided if the repeats disagree, or one timed out."""
        return _agreed(case, "outcome", [r.outcome == "oom" for r in self._ended(case)])

    def kind(self, case: str) -> str | None:
        """The kind of failure, or `none`. Undecided if the repeats disagree."""
        kinds = [measures.measure(record, "failure_kind") for record in self._records(case)]
        return _agreed(case, "kind of failure", kinds)

    def leaks(self, case: str) -> bool:
        """The leak verdict. Undecided if the repeats disagree, or one was too short to tell."""
        verdicts = [measures.leak(record) for record in self._sound(case)]
        if None in verdicts:
            raise Undecided(f"`{case}` was too short to tell whether it leaks")
        return bool(_agreed(case, "leak verdict", verdicts))

    def value(self, case: str, name: str) -> Any:
        """The median over the repeats; text and booleans as they are.

        Undecided if a repeat lacks it, or if texts disagree.
        """
        values = self._values(case, name)
        if all(units.is_number(value) for value in values):
            return builtin_statistics.median(values)
        return _agreed(case, f"`{name}`", values)

    def values(self, case: str, name: str) -> list[Any]:
        """That of each repeat, as a list. Undecided if a repeat lacks it."""
        return self._values(case, name)

    def estimate(self, case: str, name: str) -> Estimate:
        """An estimate of the median. Undecided where `ratio` is."""
        values, _ = self._comparable(case, case, name)
        return statistics.median(values).in_unit(units.unit_of(name))

    def above(self, estimate: Estimate, threshold: float, least: float | None = None) -> bool:
        """Whether it lies above. Undecided if it has no interval, or that reaches across.

        `least` is the smallest value that matters: if the interval ends before it, this is false.
        """
        return estimate.is_above(threshold, least)

    def ratio(self, a: str, b: str, name: str) -> Estimate:
        """An estimate of a over b.

        Undecided if b is 0; for `wall_s` and `cpu_s`, if a trial did not finish; and for a timing,
        if the trials ran on unlike nodes.
        """
        return statistics.ratio(*self._comparable(a, b, name))

    def lower(self, a: str, b: str, name: str, by: float = 1.0) -> bool:
        """Whether b / a > `by`.

        Undecided where `ratio` is, under 2 repeats, or if the interval reaches across `by`.
        """
        return statistics.is_lower(*self._comparable(a, b, name), by)

    def rows(self, case: str, table: str) -> list[dict[str, Any]]:
        """The rows from `trial.row`, of all seeds. Undecided if there are none."""
        return self._rows(case, table, "")

    def column(self, case: str, table: str, name: str) -> list[Any]:
        """One column of those rows, as a list. Undecided if there are none."""
        rows = self._rows(case, table, name)
        if not any(name in row for row in rows):
            raise Undecided(f"`{case}` reported no `{name}` in `{table}`")
        return [row.get(name) for row in rows]

    def interval(self, values: Iterable[Any]) -> Estimate:
        """An estimate of the mean of these numbers. Undecided if there are none."""
        listed = [float(value) if isinstance(value, bool) else value for value in values]
        if not listed or not all(units.is_number(value) for value in listed):
            raise Undecided("interval() got no values, or one that is not a number")
        return statistics.mean(listed)

    def summary(self, case: str) -> str:
        """A phrase for `evidence`, or "not run"."""
        return measures.summary(self.study.ran(*self._resolve(case)))

    def _resolve(self, case: str) -> Reference:
        named = Reference.parse(case)
        return Reference(
            named.environment or self.environment, named.case, named.device or self.device
        )

    def _records(self, case: str) -> list[Record]:
        reference = self._resolve(case)
        records = self.study.ran(*reference)
        if not records:
            raise NotMeasured(self.study.why_not_run(*reference))
        self.consulted[case] = None
        for record in records:
            if self.memory and record.device == "gpu" and record.outcome == "oom":
                is_card = record.failure is not None and record.failure.kind == "device_oom"
                if (exhausted := "device" if is_card else "host") != self.memory:
                    raise Undecided(
                        f"`{case}` ran out of {exhausted} memory, and the claim is about "
                        f"{self.memory} memory"
                    )
        return records

    def _sound(self, case: str) -> list[Record]:
        """A crash proves nothing about memory or speed."""
        records = self._records(case)
        if any(record.outcome == "error" for record in records):
            raise Undecided(f"`{case}` ended in an error")
        return records

    def _ended(self, case: str) -> list[Record]:
        """A trial that a slow machine cut short might have gone either way."""
        records = self._sound(case)
        if any(record.outcome == "timeout" for record in records):
            raise Undecided(f"`{case}` timed out")
        return records

    def _rows(self, case: str, table: str, name: str) -> list[dict[str, Any]]:
        if table == predictions.TABLE:
            raise Undecided("a prediction decides nothing")
        samples = [record for record in self._sound(case) if self.study.is_sample(record, name)]
        rows = [row for record in samples for row in self.study.rows(record, table)]
        if not rows:
            raise Undecided(f"`{case}` reported no rows of `{table}`")
        return rows

    def _values(self, case: str, name: str) -> list[Any]:
        records = self._records(case) if name in measures.FAILURE_FIELDS else self._sound(case)
        values = [measures.measure(record, name) for record in records]
        if name == "steps":  # A trial that died in its first step has finished none.
            values = [value or 0 for value in values]
        if any(value is None or value != value for value in values):
            raise Undecided(f"`{case}` has no `{name}`")
        return [
            value
            for record, value in zip(records, values, strict=True)
            if self.study.is_sample(record, name) or not units.is_number(value)
        ]

    def _comparable(self, a: str, b: str, name: str) -> tuple[list[float], list[float]]:
        both = self._records(a) + self._records(b)
        if name in ("wall_s", "cpu_s") and any(record.outcome != "ok" for record in both):
            raise Undecided(f"`{a}` and `{b}` did not both finish, so their times don't compare")
        if repeats.is_timing(name) and self.study.on_unlike_nodes(both):
            raise Undecided("the trials ran on unlike nodes, so their times don't compare")
        values = self._values(a, name), self._values(b, name)
        if not all(units.is_number(value) for side in values for value in side):
            raise Undecided(f"`{name}` is not a number")
        return values


def _agreed(case: str, what: str, values: list[Any]) -> Any:
    if any(value != values[0] for value in values):
        raise Undecided(f"the repeats of `{case}` disagree on the {what}")
    return values[0]
