"""The tables of a benchmark's section: those that it declares, and that of all its trials."""

from collections.abc import Iterator, Sequence
from itertools import product

from oombench.analysis import measures, predictions, statistics, units
from oombench.analysis.studies import Key, Study
from oombench.formats.definition import Chart
from oombench.formats.record import Record
from oombench.report.blocks import (
    Block,
    Fold,
    Inline,
    Lines,
    Mono,
    Paragraph,
    Table,
    badge,
    sentence,
)

MOST_ROWS = 200
_MOST_UNFOLDED_ROWS = 20
_TRIAL_COLUMNS = (
    "peak_host_bytes",
    "peak_device_bytes",
    "growth_bytes_per_step",
    "wall_s",
    "cpu_s",
)


def declared(study: Study, chart: Chart, keys: Sequence[Key]) -> list[Block]:
    if chart.table:
        return _reported_rows(study, chart, keys)
    notes = dict.fromkeys(_on_predictions(study, keys, chart.columns))
    return [*_of_cases(study, chart, keys), *(Paragraph(sentence(note), True) for note in notes)]


def _on_predictions(study: Study, keys: Sequence[Key], columns: Sequence[str]) -> Iterator[str]:
    for key, name in product(keys, columns):
        if prediction := predictions.predicted(study, key, name):
            yield f"In brackets: {prediction.label}, from a dry run. It decides no claim."
            if key[2] == "cpu":
                yield "The figure before it was measured on the CPU."
        elif reason := predictions.why_none(study, key, name):
            yield f"There is no prediction for `{key[1]}`: {reason}"


def _of_cases(study: Study, chart: Chart, keys: Sequence[Key]) -> list[Block]:
    columns = chart.columns or ["summary"]
    cases = list(dict.fromkeys(case for _, case, _ in keys))
    # A release that had to be skipped keeps its column, so that the gap shows.
    places = [
        (environment, device)
        for environment in chart.environments or study.definition.environments
        for device in ("cpu", "gpu")
        if any(study.records(environment, case, device) for case in cases)
    ]
    if len(places) > 1:
        cases.sort(key=list(chart.cases or study.definition.cases).index)
        rows = [
            [Mono(case), *(_stack(study, (e, case, d), chart, columns) for e, d in places)]
            for case in cases
        ]
        return [
            Table(["Case", *(study.title(*place) for place in places)], rows, "summary" in columns)
        ]
    cells = {name: [_with_prediction(study, key, name) for key in keys] for name in columns}
    known = {name: cs for name, cs in cells.items() if any(c != units.UNKNOWN for c in cs)}
    if not known:
        return []
    rows = [list(row) for row in zip(map(Mono, cases), *known.values(), strict=True)]
    return [Table([study.title(*places[0]), *(_heading(chart, name) for name in known)], rows)]


def trials(study: Study) -> Table:
    """Every case: how it ended, its peak and its times."""
    groups = {key: study.records(*key) for key in study.trials()}
    columns = [
        name
        for name in _TRIAL_COLUMNS
        if any(measures.numbers(records, name) for records in groups.values())
    ]
    rows = [
        [
            Mono(case),
            study.title(environment, device),
            cell(records, "outcome"),
            cell(records, "leak"),
            str(len(study.ran(environment, case, device))),
            *(cell(records, name) for name in columns),
        ]
        for (environment, case, device), records in groups.items()
    ]
    header = ["Case", "Environment", "Outcome", "Leaks", "Repeats"]
    return Table([*header, *(_capital(units.label(name)) for name in columns)], rows)


def cell(records: Sequence[Record], name: str) -> Inline:
    """One figure of a case: the median, and for a time its interval."""
    if name == "summary":
        return measures.summary(records)
    if name == "leak":
        return measures.leaks(records)
    if name == "outcome":
        return badge(measures.outcomes(records))
    if units.unit_of(name) == "seconds" and (found := measures.numbers(records, name)):
        return statistics.median(found).in_unit("seconds").with_interval()
    return units.write(name, measures.typical(records, name))


def _with_prediction(study: Study, key: Key, name: str) -> Inline:
    measured = cell(study.ran(*key), name)
    if prediction := predictions.predicted(study, key, name):
        return [measured, f" (predicted {units.write(name, prediction.value)})"]
    return measured


def _stack(study: Study, key: Key, chart: Chart, columns: Sequence[str]) -> Inline:
    """Several figures in one cell, so that each environment needs only one column."""
    environment, case, device = key
    records, declaration = study.records(*key), study.definition.cases[case]
    if not records:
        applies = environment in (declaration.environments or [environment])
        return badge("not_measured") if applies and device in declaration.devices else units.UNKNOWN
    if records[0].outcome == "skipped":
        return badge("skipped")
    lines: list[Inline] = []
    for name in columns:
        figure = _with_prediction(study, key, name)
        if name in ("summary", "outcome") or len(columns) == 1:
            lines.append(figure)
        elif figure != units.UNKNOWN:
            words = units.label(name, chart.labels.get(name))
            lines.append([words, " " if name == "failure_step" else ": ", figure])
    return Lines(lines or [units.UNKNOWN])


def _reported_rows(study: Study, chart: Chart, keys: Sequence[Key]) -> list[Block]:
    found = [
        (key, row) for key in keys for row in study.rows(study.ran(*key)[0], chart.table or "")
    ]
    if not found:
        return []
    columns = chart.columns or list(dict.fromkeys(name for _, row in found for name in row))
    several_cases = len({case for (_, case, _), _ in found}) > 1
    several_places = len({(environment, device) for (environment, _, device), _ in found}) > 1
    leading = ["case"] * several_cases + ["environment"] * several_places
    columns = list(dict.fromkeys(leading + columns))
    rows = []
    for (environment, case, device), row in found[:MOST_ROWS]:
        values = {"case": case, "environment": study.title(environment, device), **row}
        rows.append([units.write(name, values.get(name)) for name in columns])
    wordy = any(len(text) > 40 for row in rows for text in row)
    blocks: list[Block] = [Table([_heading(chart, name) for name in columns], rows, wordy)]
    if len(rows) > _MOST_UNFOLDED_ROWS:
        blocks = [Fold(f"Show its {len(rows)} rows", blocks)]
    if len(found) > MOST_ROWS:
        blocks.append(Paragraph(f"The first {MOST_ROWS} of {len(found):,} rows.", aside=True))
    if any(len(study.ran(*key)) > 1 for key in keys):
        blocks.append(Paragraph("Rows of the first repeat.", aside=True))
    return blocks


def _heading(chart: Chart, name: str) -> str:
    return _capital(units.label(name, chart.labels.get(name)))


def _capital(words: str) -> str:
    return words[:1].upper() + words[1:]
