"""Copying a run into results/: small, and with no host name, user name or path of the machine."""

import gzip
import json
import os
import re
import shutil
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from oombench import catalog
from oombench.analysis.claims import judge_study
from oombench.analysis.studies import Study, describe_machine
from oombench.errors import UserError
from oombench.files import files_under, write_json
from oombench.formats.manifest import AddedCases, BenchmarkEntry
from oombench.formats.record import HARDWARE_FILE, MANIFEST, RECORDS, Record
from oombench.formats.run import StoredRun, load_run
from oombench.formats.timeline import as_csv, thinned
from oombench.outputs import OutputFolder
from oombench.outputs.unmarked import PUBLISHED_TRIAL_FILES
from oombench.report import write_report
from oombench.upkeep.scrubbing import Scrubber
from oomkit.redaction import Redactor
from oomkit.sizes import KIB, MIB, format_size

MAX_BYTES = 10 * MIB
LOG_TAIL_BYTES = 4 * KIB
WHOLE_ROWS, THINNED_ROWS = 600, 200  # of a timeline: a longer one than the first is thinned

# Keys whose values are the project's own names and text, which rules and the store depend on.
_OWN = frozenset(
    {"benchmark", "case", "environment", "backend", "device", "outcome", "folder", "profile"}
    | {"definition", "code"}
)


def publish(
    run_folder: Path, destination: Path, *, keep_others: bool = False, current: bool = False
) -> Path:
    """Replace the published run at `destination`, and return the path of its report.html.

    With `keep_others`, the benchmarks and cases there that the run lacks stay. With `current`,
    all are judged by today's claims.
    """
    run = load_run(run_folder)
    _check_destination(run, destination)
    parts = [run, *_others(run, destination)] if keep_others else [run]
    if current:
        for part in parts:
            _judge_as_today(part)
    destination.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".publishing-", dir=destination.parent) as scratch:
        staged = destination.parent / Path(scratch).name
        _copy(parts, staged, load_run(destination).definitions if parts[1:] else ())
        copy = load_run(staged)
        if _verdicts([copy]) != _verdicts(parts):
            raise UserError(
                "A rule reads a path, host name or user name from the records, so removing "
                "them would change a verdict. Report a plain metric instead."
            )
        write_report([copy], staged)
        _check_size(staged, destination)
        return _put_in_place(staged, OutputFolder(destination, "DESTINATION"))


def _verdicts(parts: Sequence[StoredRun]) -> list[tuple[str, ...]]:
    """Pooled as in the copy. `judge` would keep apart cases whose limit or packages changed."""
    studies: dict[str, Study] = {}
    for part in parts:
        for name, definition in part.definitions.items():
            if name in studies:
                studies[name].add(part)
            else:
                studies[name] = Study(definition, part)
    rows = (row for study in studies.values() for row in judge_study(study))
    return sorted((r.benchmark, r.id, r.environment, r.device, r.verdict) for r in rows)


def _put_in_place(staged: Path, folder: OutputFolder) -> Path:
    """The report is made again here, where some of its names may be taken."""
    of_trials = [path for path in files_under(staged) if path.name in PUBLISHED_TRIAL_FILES]
    records = [*(str(path.relative_to(staged)) for path in of_trials), RECORDS, MANIFEST]
    if taken := next((name for name in records if not folder.is_free(name)), None):
        raise UserError(
            f"{folder.path / taken} is not as oombench published it, and is left as it is",
            "Move it away, or give a new folder.",
        )
    written = [folder.write(name, (staged / name).read_bytes()) for name in records]
    for name in PUBLISHED_TRIAL_FILES:
        folder.remove(f"*/{name}", but=written)
    return write_report([load_run(folder.path)], folder)


def _judge_as_today(run: StoredRun) -> None:
    for name, entry in run.manifest.benchmarks.items():
        entry.definition = entry.definition.judged_as(catalog.find(name).definition)


def _check_destination(run: StoredRun, destination: Path) -> None:
    source, target = run.path.resolve(), destination.resolve()
    if source.is_relative_to(target) or target.is_relative_to(source):
        raise UserError(f"{destination} overlaps the run. Give a folder such as results/NAME.")
    if not destination.exists() or (destination.is_dir() and not any(destination.iterdir())):
        return
    if not (destination / RECORDS).is_file() or not load_run(destination).manifest.published:
        raise UserError(
            f"{destination} holds something other than a published run, and is left as it is. "
            "Give a new folder."
        )


def _others(run: StoredRun, destination: Path) -> list[StoredRun]:
    """What is published of other benchmarks and cases, each with its own machine and commit."""
    if not (destination / RECORDS).is_file():
        return []
    old = load_run(destination)
    for what in ("profile", "backend", "options"):
        if getattr(old.manifest, what) != getattr(run.manifest, what):
            raise UserError(
                f"The run's {what} is not that of {destination}, so --keep-others can't join them",
                "Publish it to a new folder; `oombench report A B` merges runs.",
            )
    ran = {(record.benchmark, record.case) for record in run.records}
    records = [
        record
        for record in old.records
        if record.benchmark not in run.definitions
        or (
            (record.benchmark, record.case) not in ran
            and record.case in run.definitions[record.benchmark].cases
        )
    ]
    entries = {
        name: replace(entry, provenance=old.manifest.provenance_of(name))
        for name, entry in old.manifest.benchmarks.items()
        if name not in run.definitions or any(record.benchmark == name for record in records)
    }
    for name in entries.keys() & run.definitions.keys():
        _refuse_mixed_timings(run, name, records)
        staying = {record.case for record in records if record.benchmark == name}
        entries[name] = _with_cases_of(run, name, entries[name], staying)
        run.manifest.benchmarks[name] = entries[name]
    kept = replace(old, manifest=replace(old.manifest, benchmarks=entries), records=records)
    return [kept] if entries else []


def _refuse_mixed_timings(run: StoredRun, name: str, kept: list[Record]) -> None:
    """A machine's speed differs from day to day, by more than most claims are about."""
    definition = run.definitions[name]

    def timed(records: list[Record], rule: str) -> set[tuple[str, str]]:
        named = set(re.findall(r"['\"]([\w-]+)['\"@]", rule))
        ours = (r for r in records if r.benchmark == name and r.case in named)
        return {(r.environment, r.case) for r in ours if definition.cases[r.case].timed}

    rules = {key: f"{c.holds} {c.control} {c.evidence}" for key, c in definition.claims.items()}
    for key, rule in [*rules.items(), *((k, f.value) for k, f in definition.figures.items())]:
        environments = {environment for environment, _ in timed(run.records, rule)}
        if old := sorted({case for place, case in timed(kept, rule) if place in environments}):
            raise UserError(
                f"{key} would compare this run's times with the published ones of {', '.join(old)}",
                "Run those cases together with these.",
            )


def _with_cases_of(
    run: StoredRun, name: str, old: BenchmarkEntry, staying: set[str]
) -> BenchmarkEntry:
    """The run's benchmark, with the published cases that stay, each described as it ran."""
    new, origin = run.manifest.benchmarks[name], run.manifest.provenance_of(name)
    if old.provenance and describe_machine(old.provenance) != describe_machine(origin):
        raise UserError(
            f"The other cases of {name} ran on {describe_machine(old.provenance)}, so "
            "--keep-others can't put these beside them",
            "Run the whole benchmark, or publish to a new folder.",
        )
    described = {
        "cases": new.definition.cases | {case: old.definition.cases[case] for case in staying},
        "environments": old.definition.environments | new.definition.environments,
    }
    added = [replace(a, cases=[case for case in a.cases if case in staying]) for a in old.added]
    added = [a for a in added if a.cases]
    base = replace(new, provenance=origin)
    if staying.difference(*(a.cases for a in added)):  # Some of the first run's cases are left.
        cases = sorted({record.case for record in run.records if record.benchmark == name})
        inputs = new.source_digest, new.lock_digests, new.data, new.settings
        base, added = old, [*added, AddedCases(cases, origin, *inputs)]
    return replace(
        base,
        definition=new.definition.model_copy(update=described),
        code=old.code | new.code,
        environments=old.environments | new.environments,
        added=added,
    )


def _copy(parts: Sequence[StoredRun], target: Path, order: Iterable[str]) -> None:
    """The first is the new run; the others are published already."""
    run, *kept = parts
    scrubber = Scrubber(run.path)
    known = {name: e for part in parts for name, e in part.manifest.benchmarks.items()}
    whole = replace(
        run.manifest,
        benchmarks={name: known[name] for name in [*order, *known] if name in known},
        finished=all(part.manifest.finished for part in parts),
        published=True,
    ).to_json()
    entries = {name: scrubber.values(entry, _OWN) for name, entry in whole["benchmarks"].items()}
    write_json(
        target / MANIFEST, scrubber.values(whole | {"benchmarks": entries}, _OWN | {"benchmarks"})
    )
    records = [scrubber.values(record.to_json(), _OWN) for record in run.records]
    for part in kept:
        records += [record.to_json() for record in part.records]
        for folder in filter(None, (record.folder for record in part.records)):
            if (part.path / folder).is_dir():
                shutil.copytree(part.path / folder, target / folder, ignore=_not_published)
    (target / RECORDS).write_text(_json_lines(records), encoding="utf-8")
    for record in run.records:
        for name, text in _trial_files(run, record, scrubber).items():
            path = target / str(record.folder) / name
            path.parent.mkdir(parents=True, exist_ok=True)
            content = text.encode()
            path.write_bytes(gzip.compress(content, mtime=0) if path.suffix == ".gz" else content)


def _not_published(_: str, names: list[str]) -> set[str]:
    return set(names) - set(PUBLISHED_TRIAL_FILES)


def _trial_files(run: StoredRun, record: Record, scrubber: Scrubber) -> dict[str, str]:
    files = {}
    if samples := run.timeline(record):
        is_long = len(samples) > WHOLE_ROWS
        files["timeline.csv.gz"] = as_csv(thinned(samples, THINNED_ROWS) if is_long else samples)
    if events := run.events(record):
        own = frozenset({"event", "table"})
        files["events.jsonl.gz"] = _json_lines(
            [scrubber.values(e, own) for e in Redactor().values(events)]
        )
    if node := run.node(record):
        files[HARDWARE_FILE] = json.dumps(asdict(node))
    log = run.path / str(record.folder) / "log.txt"
    if record.outcome not in ("ok", "skipped") and log.is_file():
        files["log.txt"] = scrubber.text(_tail(log))
    return files


def _tail(log: Path) -> str:
    with log.open("rb") as file:
        start = file.seek(max(0, file.seek(0, os.SEEK_END) - LOG_TAIL_BYTES))
        text = file.read().decode(errors="replace")
    # A line that is cut could start in the middle of a path.
    return "[…]\n" + text.partition("\n")[2] if start else text


def _json_lines(values: list[Any]) -> str:
    return "".join(json.dumps(value, separators=(",", ":")) + "\n" for value in values)


def _check_size(staged: Path, destination: Path) -> None:
    counted = files_under(staged)
    if destination.parent.name == "results":  # The limit is on all that is published there.
        others = files_under(destination.parent)
        counted = [path for path in others if not path.is_relative_to(destination)]
    sizes = {path: path.stat().st_size for path in counted}
    if sum(sizes.values()) > MAX_BYTES:
        largest = max(files_under(staged), key=lambda path: path.stat().st_size)
        raise UserError(
            f"That would publish {format_size(sum(sizes.values()))}, over the limit of "
            f"{format_size(MAX_BYTES)}; this run's largest file is {largest.relative_to(staged)}. "
            "Publish fewer repeats, or remove an older run."
        )
