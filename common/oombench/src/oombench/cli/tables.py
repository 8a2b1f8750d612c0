"""Tables for the terminal."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from rich.table import Table
from rich.text import Text

from oombench.analysis import measures
from oombench.formats.judgement import Judgement
from oombench.formats.record import Record
from oombench.running.progress import COLOURS, plain_console
from oomkit.sizes import format_size


def show(titles: Sequence[str], rows: Iterable[Sequence[str | Text]]) -> None:
    table = Table(box=None, pad_edge=False, header_style="bold")
    for title in titles:
        table.add_column(
            title, justify="right" if title in ("peak", "time") else "left", overflow="fold"
        )
    table.columns[0].no_wrap = True
    for row in rows:
        table.add_row(*row)
    plain_console().print(table, "")


def show_outcomes(records: Iterable[Record]) -> None:
    groups = defaultdict(list)
    for r in records:
        groups[r.benchmark, r.case, f"{r.environment} {r.device}"].append(r)
    rows = ([*names, *_outcome_cells(group)] for names, group in groups.items())
    show(["benchmark", "case", "on", "outcome", "peak", "time", "leak"], rows)


def show_verdicts(judgements: Iterable[Judgement]) -> None:
    if tested := [j for j in judgements if j.verdict != "not_measured"]:
        rows = ([j.id, f"{j.environment} {j.device}", j.verdict, j.text] for j in tested)
        show(["claim", "on", "verdict", "what is claimed"], rows)


def _outcome_cells(group: Sequence[Record]) -> list[str | Text]:
    outcome = Text(", ").join(
        Text(name if len(group) == 1 else f"{count} {name}", COLOURS[name])
        for name, count in Counter(record.outcome for record in group).items()
    )
    if len(group) == 1 and group[0].failure and group[0].failure.step:
        outcome.append(f" at step {group[0].failure.step}")
    peaks = [r.peak_host_bytes for r in group if r.peak_host_bytes is not None]
    times = [r.wall_s for r in group if r.wall_s is not None]
    leaks = {measures.leak_word(r) for r in group if r.outcome != "skipped"}
    return [
        outcome,
        format_size(statistics.median(peaks)) if peaks else "",
        f"{statistics.median(times):.1f} s" if times else "",
        "?" if len(leaks) > 1 or "can't tell" in leaks else "".join(leaks),
    ]
