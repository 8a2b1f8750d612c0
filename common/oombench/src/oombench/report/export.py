"""trials.csv: a row a trial, for a spreadsheet."""

import json
from collections.abc import Sequence
from typing import Any

import pandas as pd

from oombench.analysis.measures import measure
from oombench.analysis.studies import hardware
from oombench.formats.record import Record
from oombench.formats.run import StoredRun
from oombench.text import printable

_TRIAL = ("benchmark", "case", "environment", "device", "backend", "repeat", "outcome", "reason")
_MEASURES = (
    *("leak", "wall_s", "cpu_s", "steps", "peak_host_bytes", "peak_device_bytes", "limit_bytes"),
    *("growth_bytes_per_step", "growth_bytes_per_s"),
    *("failure_kind", "failure_step", "failure_time_s", "requested_bytes"),
)


def trials_csv(runs: Sequence[StoredRun]) -> str:
    rows = [_row(r, hardware(run, r.benchmark)) for run in runs for r in run.records]
    # As objects, so that a column of integers with a gap doesn't turn into floats.
    return pd.DataFrame(rows, dtype=object).to_csv(index=False, lineterminator="\n")


def _row(record: Record, machine: str) -> dict[str, Any]:
    values = {
        **{name: getattr(record, name) for name in _TRIAL},
        **{name: measure(record, name) for name in _MEASURES},
        "failure_line": record.failure and record.failure.line,
        "machine": machine,
        **{printable(f"metrics.{name}"): value for name, value in record.metrics.items()},
    }
    return {name: _cell(value) for name, value in values.items()}


def _cell(value: Any) -> Any:
    if isinstance(value, list | dict):
        value = json.dumps(value, ensure_ascii=False)
    if not isinstance(value, str):
        return value
    text = printable(value)
    # A spreadsheet runs a cell that starts like a formula; an apostrophe keeps it text.
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
