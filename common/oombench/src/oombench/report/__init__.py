"""The report: a pure function of stored runs, so that rebuilding it gives the same bytes."""

import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from oombench.analysis.studies import studies_of
from oombench.errors import UserError
from oombench.files import write_durably
from oombench.formats.run import StoredRun
from oombench.report import answer, benchmark, export, glance, html, job, machines, markdown
from oombench.report.blocks import About, Block, images_in
from oombench.report.judged import JudgedStudy, judge_all

_MOST_WATCHED = 20


def write_report(runs: Sequence[StoredRun], out: Path) -> Path:
    """Write report.html, report.md with charts/, claims.json, figures.json and trials.csv.

    Returns the path of report.html.
    """
    sections = judge_all(studies_of(runs))
    blocks = list(_blocks(runs, sections))
    title = (
        "Memory in training: what holds, what doesn't" if sections else "Memory of a watched job"
    )
    texts = {
        "claims.json": _json([row.to_json() for r in sections for row in r.judgements]),
        "figures.json": _json([row.to_json() for r in sections for row in r.figures]),
        "trials.csv": export.trials_csv(runs),
        "report.md": markdown.render(title, blocks),
        "report.html": html.render(title, blocks),
    }
    files = {f"{markdown.CHART_FOLDER}/{image.name}": image.svg for image in images_in(blocks)}
    files |= {name: text.encode(errors="replace") for name, text in texts.items()}
    try:
        _save(files, out)
    except OSError as error:
        raise UserError(
            f"Can't write the report to {out}: {error.strerror}. The records are safe; "
            "give `oombench report` another folder with --out."
        ) from None
    return out / "report.html"


def _blocks(runs: Sequence[StoredRun], sections: Sequence[JudgedStudy]) -> Iterator[Block]:
    if sections:
        yield from glance.first_screen(sections)
        yield from machines.gpu_against_cpu([judged.study for judged in sections])
        yield from answer.opening(sections)
        for judged in sections:
            yield About(judged.frameworks(), list(benchmark.section(judged)))
    jobs = [(run, r) for run in runs for r in run.records if r.benchmark not in run.definitions]
    if len(jobs) > _MOST_WATCHED:
        run, record = jobs[_MOST_WATCHED]
        raise UserError(
            f"{len(jobs):,} records have no definition, such as {record.benchmark!r} in "
            f"{run.path}. Restore that run's run.json, or report at most {_MOST_WATCHED} "
            "watched jobs at a time."
        )
    for number, (run, record) in enumerate(jobs, start=1):
        yield from job.section(run, record, f"job-{number}")
    yield from machines.provenance(runs)


def _json(rows: list[dict[str, Any]]) -> str:
    return json.dumps(rows, indent=1, ensure_ascii=False) + "\n"


def _save(files: dict[str, bytes], out: Path) -> None:
    # Only charts that the last report used are removed: the folder may hold the user's own.
    previous = out / "report.md"
    pattern = rb"\]\((%s/[a-z0-9-]+\.svg)\)(?:$|<br>)" % markdown.CHART_FOLDER.encode()
    used = re.findall(pattern, previous.read_bytes(), re.M) if previous.is_file() else []
    for name, content in files.items():
        path = out / name
        path.parent.mkdir(parents=True, exist_ok=True)
        write_durably(path, content)
    for stale in {name.decode() for name in used} - files.keys():
        (out / stale).unlink(missing_ok=True)
