"""One run from parts that ran apart, such as those of --part on several machines of one kind."""

import json
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from oombench.errors import UserError
from oombench.formats.manifest import BenchmarkEntry, Manifest, Provenance
from oombench.formats.record import RECORDS, Record, TrialKey
from oombench.formats.run import StoredRun, load_run

_APART = "Publish each to a folder of its own; `oombench report A B` shows them side by side."


@contextmanager
def joined(paths: Sequence[Path]) -> Iterator[Path]:
    """The folder of a run with the trials of them all. One run is its own."""
    if len(paths) == 1:
        yield paths[0]
        return
    runs = {path: load_run(path) for path in paths}
    manifest = _manifest(runs)
    with TemporaryDirectory(prefix="oombench-") as scratch:
        folder, lines = Path(scratch), []
        for path, record in _trials(runs):
            lines.append(json.dumps(record.to_json()) + "\n")
            if record.folder and (runs[path].path / record.folder).is_dir():
                shutil.copytree(runs[path].path / record.folder, folder / record.folder)
        (folder / RECORDS).write_text("".join(lines), encoding="utf-8")
        manifest.save(folder)
        yield folder


def _manifest(runs: dict[Path, StoredRun]) -> Manifest:
    manifests = [run.manifest for run in runs.values()]
    for number, (path, run) in enumerate(runs.items()):
        for earlier, other in list(runs.items())[:number]:
            if found := ", ".join(dict.fromkeys(_differences(other.manifest, run.manifest))):
                cause = f"{earlier} and {path} are not parts of one run. They differ in {found}"
                raise UserError(cause, _APART)
    benchmarks: dict[str, BenchmarkEntry] = {}
    for name, entry in (item for manifest in manifests for item in manifest.benchmarks.items()):
        places = benchmarks.get(name, entry).environments | entry.environments
        benchmarks[name] = replace(entry, environments=places, provenance=None)
    return replace(
        manifests[0],
        finished=all(manifest.finished for manifest in manifests),
        provenance=_provenance([each for m in manifests for each, _ in m.origins()]),
        benchmarks=benchmarks,
    )


def _differences(one: Manifest, other: Manifest) -> Iterator[str]:
    for what in ("profile", "backend", "options"):
        if getattr(one, what) != getattr(other, what):
            yield f"their {what}"
    if one.provenance.cores != other.provenance.cores:
        yield "their number of cores"
    cards = [[card.name for card in each.provenance.gpus] for each in (one, other)]
    if all(cards) and cards[0] != cards[1]:
        yield "their cards"
    for name in sorted(one.benchmarks.keys() & other.benchmarks.keys()):
        a, b = one.benchmarks[name], other.benchmarks[name]
        yield from (what.replace("its", f"{name}'s", 1) for what in a.other_inputs(b))
        for place in a.environments.keys() & b.environments.keys():
            if a.environments[place].packages != b.environments[place].packages:
                yield f"{name}'s installed packages"


def _provenance(machines: Sequence[Provenance]) -> Provenance:
    """Machines of one kind may differ in these, and then all of them are named."""

    def each(name: str, between: str = " or ") -> str:
        values = (getattr(machine, name) for machine in machines)
        return between.join(dict.fromkeys(filter(None, values)))

    return Provenance(
        cpu=each("cpu"),
        cores=machines[0].cores,
        memory_bytes=min(machine.memory_bytes for machine in machines),
        kernel=each("kernel"),
        driver=each("driver") or None,
        gpus=next((machine.gpus for machine in machines if machine.gpus), []),
        oombench=each("oombench"),
        commit=" ".join(dict.fromkeys(each("commit", " ").split())) or None,
        started=min(machine.started for machine in machines),
    )


def _trials(runs: dict[Path, StoredRun]) -> Iterable[tuple[Path, Record]]:
    """Each once. A result replaces a skip, and never another result."""
    found: dict[TrialKey, tuple[Path, Record]] = {}
    for path, record in ((path, record) for path, run in runs.items() for record in run.records):
        earlier, known = found.setdefault(record.key, (path, record))
        if known.outcome == "skipped":
            found[record.key] = (path, record)
        elif record.outcome != "skipped" and record != known:
            raise UserError(
                f"{earlier} and {path} both ran {record.benchmark} {record.case} "
                f"({record.environment}, {record.device})",
                "Leave out the one that was cut short or replaced.",
            )
    return found.values()
