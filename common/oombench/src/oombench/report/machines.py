"""The sections about hardware: GPU against CPU, and where the records came from."""

from collections.abc import Iterator, Sequence
from typing import Any

from oombench.analysis import measures, pairing, units
from oombench.analysis.studies import Study, describe_machine
from oombench.formats.manifest import Provenance
from oombench.formats.run import StoredRun
from oombench.report import tables
from oombench.report.blocks import (
    Block,
    Code,
    Fold,
    Heading,
    Inline,
    Lines,
    Mono,
    Pane,
    Paragraph,
    Table,
    badge,
)


def gpu_against_cpu(studies: Sequence[Study]) -> Iterator[Block]:
    yield Heading(2, "GPU against CPU", "gpu")
    pairs = pairing.pair(studies)
    if pairs:
        yield Paragraph(
            "The speed-up is CPU time over GPU time, with its 95% interval. Training time is "
            "taken after warm-up, with the device synchronised.",
            aside=True,
        )
        header = ["Case", "Speed-up", "GPU", "CPU", "Peak device memory", "Hardware"]
        yield Table(header, [_pair_row(pair) for pair in pairs], wordy=True)
    paired = {pair.benchmark for pair in pairs if pair.cpu}
    unpaired = {
        study.name: study
        for study in studies
        if study.name not in paired
        and any(case.timed and len(case.devices) == 2 for case in study.definition.cases.values())
    }
    if unpaired:
        reason = f" No timed case of {', '.join(unpaired)} ran on both a GPU and a CPU."
        yield Paragraph([badge("not_measured"), reason, " On a machine with an NVIDIA GPU, run:"])
        yield Code([Pane("\n".join(_commands(list(unpaired.values()))))])
    elif not pairs:
        yield Paragraph([badge("not_measured"), " No case is timed on both a GPU and a CPU."])


def _commands(studies: Sequence[Study]) -> Iterator[str]:
    names: dict[str, list[str]] = {}
    for study in studies:
        profile = "full" if "full" in study.definition.profiles else study.profile
        names.setdefault(profile, []).append(study.name)
    for profile, benchmarks in names.items():
        yield f"oombench run {' '.join(benchmarks)} --profile {profile} --device both"


def _pair_row(pair: pairing.Pair) -> list[Inline]:
    sides = []
    for records in (pair.gpu, pair.cpu):
        lines: list[Inline] = [
            [f"{units.label(name)}: ", tables.cell(records, name)]
            for name in (pair.clock, "warmup_s", "gpu_share")
            if measures.numbers(records, name)
        ]
        if any(record.outcome != "ok" for record in records):
            lines = [measures.summary(records)]
        sides.append(Lines(lines or ["no trial with the same parameters"]))
    machines = [pair.gpu_machine]
    if pair.cpu_machine not in (None, pair.gpu_machine):
        machines = [f"GPU trials: {pair.gpu_machine}", f"CPU trials: {pair.cpu_machine}"]
    if pair.is_on_unlike_nodes:
        machines.append("The trials ran on unlike nodes, so their times don't compare")
    speed_up = pair.speed_up
    return [
        Lines([Mono(pair.case), f"{pair.benchmark}, {pair.environment}"]),
        badge("not_measured") if speed_up is None else str(speed_up),
        *sides,
        tables.cell(pair.gpu, "peak_device_bytes"),
        Lines(machines),
    ]


def provenance(runs: Sequence[StoredRun]) -> Iterator[Block]:
    yield Heading(2, "Provenance", "provenance")
    for run in runs:
        origins: list[Block] = []
        for origin, benchmarks in run.manifest.origins():
            if run.manifest.benchmarks and not benchmarks:
                continue  # That run only added cases, which are named below.
            facts = _facts(run, origin, benchmarks)
            shown = [[name, value] for name, value in facts.items() if value]
            origins.append(Table(["Run", describe_machine(origin)], shown, wordy=True))
        if len(origins) > 1:
            origins = [Fold(f"The machine and commit of each of {len(origins)} runs", origins)]
        yield from origins
        if rows := list(_inputs(run)):
            table = Table(["Benchmark", "Input", "Version"], rows, wordy=True)
            yield Fold("Data, packages, locks and images", [table])


def _facts(run: StoredRun, origin: Provenance, benchmarks: list[str]) -> dict[str, str]:
    manifest, options = run.manifest, run.manifest.options
    records = [r for r in run.records if manifest.provenance_of(r.benchmark) == origin]
    facts = {
        "Benchmarks": None if benchmarks == list(manifest.benchmarks) else ", ".join(benchmarks),
        "Started": origin.started,
        "State": None if manifest.finished else "unfinished: trials are missing",
        "Profile": manifest.profile,
        "Memory limit": options.memory_bytes and units.write("bytes", options.memory_bytes),
        "Seed": options.seed if manifest.benchmarks else None,
        "Backend": ", ".join(sorted({record.backend for record in records})),
        "Memory meter": ", ".join(sorted({record.meter for record in records if record.meter})),
        "Kernel": origin.kernel,
        "GPU driver": origin.driver,
        "oombench": origin.oombench,
        "Commit": origin.commit,
    }
    return {name: "" if value is None else str(value) for name, value in facts.items()}


def _inputs(run: StoredRun) -> Iterator[list[Inline]]:
    for benchmark, entry in run.manifest.benchmarks.items():
        yield [benchmark, "source", _digest(entry.source_digest)]
        for added in entry.added:
            later = (
                f"Run on {added.provenance.started} at commit {added.provenance.commit}, source "
            )
            facts: list[Inline] = [later, _digest(added.source_digest)]
            if added.data and added.data != entry.data:
                facts += [f", data {added.data.name} ", _digest(added.data.digest)]
            if added.settings:
                facts.append(f", --set {_listed(added.settings, '=')}")
            yield [benchmark, ", ".join(added.cases), facts]
        if entry.settings:
            yield [benchmark, "--set", _listed(entry.settings, "=")]
        if entry.data:
            yield [benchmark, "data", [f"{entry.data.name} ", _digest(entry.data.digest)]]
        for name, built in entry.environments.items():
            lines: list[Inline] = [f"Python {built.python}", _listed(built.packages, " ")]
            digests = (("lock ", built.lock_digest), ("image ", built.image_id))
            lines += [[label, _digest(digest)] for label, digest in digests if digest]
            yield [benchmark, name, Lines(lines)]


def _listed(values: dict[str, Any], between: str) -> str:
    return ", ".join(f"{name}{between}{value}" for name, value in values.items())


def _digest(digest: str | None) -> Inline:
    return Mono(digest.removeprefix("sha256:")[:16]) if digest else units.UNKNOWN
