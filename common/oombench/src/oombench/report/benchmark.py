"""A benchmark's section: its problem, the faulty and the cured code, charts, verdicts, trials."""

import re
from collections import defaultdict
from collections.abc import Iterator

from oombench.analysis import measures, units
from oombench.analysis.studies import Key, Study
from oombench.formats.definition import Chart
from oombench.formats.judgement import Judgement
from oombench.formats.timeline import Sample
from oombench.report import charts, tables
from oombench.report.answer import picker
from oombench.report.blocks import (
    About,
    Anchor,
    Badge,
    Block,
    Code,
    Fold,
    Frameworks,
    Gallery,
    Heading,
    Image,
    Inline,
    Lines,
    Mono,
    Pane,
    Paragraph,
    Strong,
    Table,
    badge,
    prose,
    sentence,
    slug,
)
from oombench.report.judged import JudgedStudy

_LONGEST_LOG_LINE = 400
_LEAKS_COLUMN = (
    "“Leaks” reads the timeline alone, so a case that fills a buffer or moves on to larger "
    "inputs may show yes, or “grew” if it marks no steps. “Can't tell” is a trial that was too "
    "short, or rose too unevenly."
)
_READINGS = " Later steps are read less often, so a reading there may fall inside a step."
_MOST_UNFOLDED_ROWS = 12
_SAME_KIND_MAY_DIFFER_IN = {"title", "caption", "labels", "cases", "environments"}


def section(judged: JudgedStudy) -> Iterator[Block]:
    study, definition = judged.study, judged.study.definition
    yield Heading(2, prose(judged.title), judged.anchor)
    yield Paragraph(prose(definition.story))
    profile = definition.profiles.get(study.profile)
    if profile and profile.note:
        yield Paragraph(
            [Strong(f"The {study.profile} profile."), " ", sentence(profile.note)], aside=True
        )
    if study.what_was_set:
        yield Paragraph([Strong("Set for this run:"), " ", study.what_was_set], aside=True)
    yield from picker([judged])
    yield from _code(study, *(study.definition.pairs or [("", "")])[0])
    yield from _charts(judged)
    yield from _verdicts(judged)
    yield from _trials(study)
    yield from _failures(study)
    if definition.credits:
        yield Paragraph(Lines([sentence(credit) for credit in definition.credits]), aside=True)


def _code(study: Study, fault: str, cure: str) -> Iterator[Block]:
    definition, code = study.definition, study.entry.code
    sides = ((fault, Badge("fault", "bad")), (cure, Badge("cure", "good")))
    functions = {name: re.split(r"\n\n(?=def )", source) for name, source in code.items()}
    helpers = [functions.get(name, [])[1:] for name in (fault, cure)]
    shared = [helper for helper in helpers[0] if helper in helpers[1]]
    panes = []
    for name, mark in sides:
        if name and name in code:
            own = "\n\n".join(each for each in functions[name] if each not in shared)
            case = definition.cases[name]
            settings = ", ".join(f"{key} = {value!r}" for key, value in case.params.items())
            title: list[Inline] = [mark, " ", Mono(name), ": ", sentence(case.summary)]
            source = f"# With {settings}\n{own}" if settings else own
            panes.append(Pane(source, "python", title))
    if panes:
        yield Code(panes)
    if shared:
        yield Fold("What both call", [Code([Pane("\n\n".join(shared), "python")])])


def _charts(judged: JudgedStudy) -> Iterator[Block]:
    study = judged.study
    declared = list(study.definition.charts)
    if not any(chart.kind == "memory" for chart in declared):
        declared.insert(0, Chart(kind="memory", title="Memory over time"))
    shown: dict[str, list[set[Key]]] = defaultdict(list)
    for number, chart in enumerate(declared, start=1):
        keys = _keys(study, chart)
        # In a partial run, a chart can shrink to a part of one that is already there.
        same_kind = shown[chart.model_dump_json(exclude=_SAME_KIND_MAY_DIFFER_IN)]
        partial = len({case for _, case, _ in keys}) < len(chart.cases or ())
        if not keys or (partial and any(set(keys) <= earlier for earlier in same_kind)):
            continue
        same_kind.append(set(keys))
        yield from _chart(judged, chart, keys, slug(judged.anchor, str(number)))


def _keys(study: Study, chart: Chart) -> list[Key]:
    """The trials that a chart asks for and that ran, its cases in its own order."""
    return [
        (environment, case, device)
        for environment in chart.environments or study.definition.environments
        for device in ("cpu", "gpu")
        for case in chart.cases or study.definition.cases
        if study.ran(environment, case, device)
    ]


def _chart(judged: JudgedStudy, chart: Chart, keys: list[Key], stem: str) -> Iterator[Block]:
    definition = judged.study.definition
    if blocks := list(_drawn(judged, chart, keys, stem)):
        pair = definition.pair_in(chart) if chart.headline else None
        if pair and pair != definition.pairs[0]:  # That one's code opens the page.
            blocks += _code(judged.study, *pair)
        yield About(judged.frameworks(environment for environment, _, _ in keys), blocks)


def _drawn(judged: JudgedStudy, chart: Chart, keys: list[Key], stem: str) -> Iterator[Block]:
    study, title, caption = judged.study, prose(chart.title), prose(chart.caption)
    if chart.kind != "table" and (panels := charts.draw(study, chart, keys)):
        images = [
            Image(
                f"{stem}-{chart.kind}-{n}.svg",
                f"{chart.title}: {what}".replace("`", ""),
                svg,
                _frameworks_of_panel(judged, keys, what),
            )
            for n, (what, svg) in enumerate(panels, start=1)
        ]
        crowded = not chart.table and len({case for _, case, _ in keys}) > charts.MOST_SERIES
        if crowded or len(images) == charts.MOST_PANELS:
            limits = f"at most {charts.MOST_PANELS} panels of {charts.MOST_SERIES} series"
            caption.append(f" A chart shows {limits}; trials.csv has every trial.")
        if chart.kind == "steps" and set(charts.wanted_columns(chart)) & set(Sample._fields):
            caption.append(_READINGS)
        yield Gallery(title, caption, images)
    elif chart.kind == "table" and (blocks := tables.declared(study, chart, keys)):
        yield Heading(3, title)
        if caption:
            yield Paragraph(caption, aside=True)
        yield from blocks
    elif chart.cases:  # A chart of all cases may well wait for one that did not run.
        wanted = ", ".join(f"`{name}`" for name in charts.wanted_columns(chart)) or "rows"
        source = f" in the table `{chart.table}`" if chart.table else ""
        reason = prose(f"is not drawn: its trials reported no {wanted}{source}.")
        yield Paragraph(["“", title, "” ", reason], aside=True)


def _frameworks_of_panel(judged: JudgedStudy, keys: list[Key], what: str) -> Frameworks:
    """The words for a panel of one place end with that place. Any other shows all of `keys`."""
    named = [place for place, _, device in keys if what.endswith(judged.study.title(place, device))]
    return judged.frameworks(named or [place for place, _, _ in keys])


def _verdicts(judged: JudgedStudy) -> Iterator[Block]:
    by_claim: dict[str, list[Judgement]] = defaultdict(list)
    for row in judged.judgements:
        if row.verdict != "not_measured":
            by_claim[row.id].append(row)
    verdicts: list[list[Inline]] = []
    rules: list[list[Inline]] = []
    for name, judgements in by_claim.items():
        claim = judged.study.definition.claims[name]
        evidence: list[Inline] = [
            [
                badge(j.verdict),
                f" on {judged.study.title(j.environment, j.device)}. ",
                sentence(j.evidence),
            ]
            for j in judgements
        ]
        title: Inline = [Anchor(judged.claim_anchor(name)), sentence(claim.text)]
        verdicts.append([Lines([title, Mono(name)]), Lines(evidence)])
        rules.append([name, Mono(claim.holds), Mono(claim.control) if claim.control else ""])
    if verdicts:
        yield Heading(3, "Verdicts")
        about = [judged.frameworks(j.environment for j in rows) for rows in by_claim.values()]
        yield Table(["Claim", "Evidence"], verdicts, wordy=True, frameworks=about)
        table = Table(["Claim", "It holds if", "Precondition"], rules, wordy=True, frameworks=about)
        yield Fold("The rule behind each verdict", [table])


def _trials(study: Study) -> Iterator[Block]:
    if not study.trials():
        return
    yield Heading(3, "Outcomes, peaks and times")
    table = tables.trials(study)
    if len(table.rows) > _MOST_UNFOLDED_ROWS:
        yield Fold(f"All {len(table.rows)} rows: medians, with 95% intervals", [table])
    else:
        yield table
    yield Paragraph(_LEAKS_COLUMN, aside=True)
    yield Fold("What each case does", [_legend(study)])


def _legend(study: Study) -> Table:
    cases = dict.fromkeys(case for _, case, _ in study.trials())
    rows: list[list[Inline]] = [
        [Mono(name), study.definition.cases[name].role, prose(study.definition.cases[name].summary)]
        for name in cases
    ]
    return Table(["Case", "Role", "What it does"], rows, wordy=True)


def _failures(study: Study) -> Iterator[Block]:
    rows: list[list[Inline]] = []
    for environment, case, device in study.trials():
        records = study.records(environment, case, device)
        record = next((record for record in records if record.outcome != "ok"), None)
        if record is None:
            continue
        said: list[Inline] = [record.reason] if record.reason else []
        if record.failure and (line := record.failure.line) and line != record.reason:
            said.append(Mono(line[:_LONGEST_LOG_LINE]))
        if size := measures.measure(record, "requested_bytes"):
            said.append(f"It asked for {units.write('bytes', size)}.")
        ending = "skipped" if record.outcome == "skipped" else measures.ending([record])
        rows.append([Mono(case), study.title(environment, device), ending, Lines(said)])
    if rows:
        table = Table(["Case", "Environment", "Ending", "What shows it"], rows, wordy=True)
        yield Fold("Trials that did not finish, and what shows why", [table])
