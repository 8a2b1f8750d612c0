import csv
import gzip
import re
import subprocess
import sys
from dataclasses import replace
from types import SimpleNamespace

import pytest

from made_up_runs import DEFINITION, definition, record, store
from oombench import catalog
from oombench.analysis.claims import judge
from oombench.analysis.compare import compare
from oombench.analysis.studies import studies_of
from oombench.errors import UserError
from oombench.formats.manifest import BenchmarkEntry, DataSet, Installation, Options
from oombench.formats.record import FailureRecord
from oombench.formats.run import load_run
from oombench.formats.timeline import Sample, as_csv
from oombench.machine import names
from oombench.upkeep import publish as publishing
from oombench.upkeep.publish import publish
from oombench.upkeep.scrubbing import Scrubber


@pytest.fixture(autouse=True)
def someones_machine(monkeypatch):
    monkeypatch.setenv("HOME", "/home/Ann Lee")
    monkeypatch.setenv("LOGNAME", "alee")
    monkeypatch.setattr("socket.gethostname", lambda: "rack7.example.org")


def contents(folder):
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


@pytest.mark.parametrize(
    ("text", "scrubbed"),
    [
        ('File "/srv/my work/secret/train.py", line 3', 'File "…/train.py", line 3'),
        ("/opt/env/lib/site-packages/keras/fit.py:12: oops", "…/keras/fit.py:12: oops"),
        ("no /home/Ann Lee/secret/a.npz here", "no …/a.npz here"),
        ("HOME=/home/Ann Lee", "HOME=…"),
        ("PATH=/srv/a/bin:/srv/b/bin", "PATH=…/bin:…/bin"),
        ("oomkit @ file:///srv/work/oomkit", "oomkit @ …/oomkit"),
        ("alee@rack7 on rack7.example.org, pytest-of-alee", "USER@HOST on HOST, pytest-of-USER"),
        ("diagnostic information for host: node12", "diagnostic information for host: HOST"),
    ],
)
def test_names_and_paths_go(tmp_path, text, scrubbed):
    assert Scrubber(tmp_path).text(text) == scrubbed


def test_what_only_looks_like_a_path_stays(tmp_path):
    text = (
        "'/job:localhost/replica:0/device:CPU:0' /CPU:0 /dev/shm/torch_1 3/4/5 MiB/s "
        "https://example.org/a/b tf215/loop 2 root error(s) galeem"
    )
    assert Scrubber(tmp_path).text(text) == text


def test_a_published_run_is_small_anonymous_and_complete(tmp_path):
    private = f"alee on rack7 in {tmp_path}/data and /home/Ann Lee/x"
    failure = FailureRecord("host_oom", step=5, line=private)
    records = [record("loop", "oom", failure=failure), record("gc", metrics={"where": private})]
    run = store(tmp_path / "run", records, options=Options(interpreter=private))
    failed, finished = (run.path / trial.folder for trial in records)
    (failed / "log.txt").write_text(f"{private}\n" * 5000 + "the end\n")
    (finished / "events.jsonl").write_text(f'{{"event": "metric", "values": {{"a": "{private}"}}}}')
    (finished / "record.json").write_text(private)
    before, destination = contents(run.path), tmp_path / "results" / "demo"

    assert publish(run.path, destination).is_file()

    assert contents(run.path) == before
    for path, content in contents(destination).items():
        text = (gzip.decompress(content) if path.suffix == ".gz" else content).decode()
        assert not [word for word in ("alee", "rack7", "Ann Lee", str(tmp_path)) if word in text]
    (log,) = destination.rglob("log.txt")
    assert log.read_text().endswith("the end\n")
    assert log.stat().st_size < 5000
    copy = load_run(destination)
    assert copy.timeline(copy.records[0]) == run.timeline(records[0])
    assert copy.events(copy.records[0]) == run.events(records[0])
    assert judge([copy]) == judge([run])
    assert list(destination.parent.iterdir()) == [destination]


def test_a_long_timeline_is_thinned_and_keeps_its_steps_its_spike_and_its_end(tmp_path):
    trial = record("loop")
    run = store(tmp_path / "run", [trial])
    rows = [Sample(n / 10, n, n, 0, 1, 1, 3, 0.0, n, n // 301 or None) for n in range(5000)]
    rows[1234] = rows[1234]._replace(peak_host_bytes=99_999)
    (run.path / trial.folder / "timeline.csv").write_text(as_csv(rows))
    publish(run.path, tmp_path / "copy")
    kept = load_run(tmp_path / "copy").timeline(trial)
    assert 150 < len(kept) < 250
    assert {rows[0], *rows[301::301], rows[-1]} <= set(kept)
    (spike,) = (row for row in kept if row.peak_host_bytes == 99_999)
    assert 0 <= spike.time_s - 123.4 < 3


@pytest.mark.slow
def test_publishing_again_replaces_the_run_and_keeps_other_files(tmp_path):
    destination = tmp_path / "demo"
    publish(store(tmp_path / "a", [record("loop", "oom")]).path, destination)
    (destination / "notes.md").write_text("mine")
    second = store(tmp_path / "b", [record("gc")]).path
    command = [sys.executable, "-m", "oombench", "publish", second, destination]
    subprocess.run(command, check=True)
    assert [path.name for path in (destination / "trials").iterdir()] == ["gc-old-cpu-0"]
    assert (destination / "notes.md").read_text() == "mine"


def test_a_refusal_loses_nothing(tmp_path, monkeypatch):
    run, other = (store(tmp_path / name, [record("gc")]).path for name in "ab")
    publish(run, tmp_path / "published")
    reads_a_path = DEFINITION.replace("ok('thread')", "'srv' in value('thread', 'file')")
    trial = record("thread", metrics={"file": "/srv/a/b"})
    fragile = store(tmp_path / "c", [trial], reads_a_path).path
    monkeypatch.setattr(publishing, "MAX_BYTES", 1000)
    before = contents(tmp_path)
    for source, destination, reason in (
        (run, run, "overlaps"),
        (run, tmp_path, "overlaps"),
        (run, other, "other than a published run"),
        (run, tmp_path / "published", "over the limit"),
        (fragile, tmp_path / "published", "change a verdict"),
    ):
        with pytest.raises(UserError, match=reason):
            publish(source, destination)
    assert contents(tmp_path) == before


def run_of(folder, benchmark, outcome, cpu, **manifest):
    text = DEFINITION.replace('name = "demo"', f'name = "{benchmark}"')
    trial = replace(record("loop", outcome, folder=f"trials/{benchmark}"), benchmark=benchmark)
    entries = {benchmark: BenchmarkEntry(definition(text))}
    return store(folder, [trial], machine={"cpu": cpu}, benchmarks=entries, **manifest).path


def test_a_kept_benchmark_keeps_its_records_and_its_machine(tmp_path):
    destination = tmp_path / "published"
    first = run_of(tmp_path / "a", "kept", "oom", "Old CPU")
    publish(first, destination, keep_others=True)
    files = contents(destination / "trials/kept")
    for folder, outcome, cpu in (("b", "oom", "Other CPU"), ("c", "ok", "New CPU")):
        publish(run_of(tmp_path / folder, "again", outcome, cpu), destination, keep_others=True)
    run = load_run(destination)
    assert [(r.benchmark, r.outcome) for r in run.records] == [("again", "ok"), ("kept", "oom")]
    assert contents(destination / "trials/kept") == files != {}
    machines = {study.name: study.hardware.partition(",")[0] for study in studies_of([run])}
    assert machines == {"again": "New CPU", "kept": "Old CPU"}
    rows = csv.DictReader((destination / "trials.csv").read_text().splitlines())
    assert {row["benchmark"]: row["machine"].partition(",")[0] for row in rows} == machines
    provenance = (destination / "report.md").read_text().partition("## Provenance")[2]
    assert re.findall(r"\w+ CPU|Benchmarks \| \w+", provenance) == [
        *("New CPU", "Benchmarks | again", "Old CPU", "Benchmarks | kept")
    ]
    assert compare(load_run(first), run).warnings == ["Only in the new run: again loop (old, cpu)."]


def test_runs_of_other_profiles_are_not_joined(tmp_path):
    destination = tmp_path / "published"
    publish(run_of(tmp_path / "a", "kept", "oom", "A CPU"), destination)
    quick = run_of(tmp_path / "b", "again", "ok", "A CPU", profile="quick")
    before = contents(destination)
    with pytest.raises(UserError, match="profile is not that of"):
        publish(quick, destination, keep_others=True)
    assert contents(destination) == before


def test_new_cases_go_beside_a_benchmarks_others(tmp_path):
    def run(folder, case, outcome, cpu="A CPU"):
        trial = record(case, outcome, folder=f"trials/{case}")
        return store(tmp_path / folder, [trial], machine={"cpu": cpu, "commit": folder}).path

    destination = tmp_path / "published"
    for made in (("a", "loop", "oom"), ("b", "thread", "oom"), ("c", "thread", "ok")):
        publish(run(*made), destination, keep_others=True)
    joined = load_run(destination)
    assert [(r.case, r.outcome) for r in joined.records] == [("thread", "ok"), ("loop", "oom")]
    assert joined.manifest.provenance_of("demo").commit == "a"
    (added,) = joined.manifest.benchmarks["demo"].added
    assert (added.cases, added.provenance.commit) == (["thread"], "c")
    assert "at commit c" in (destination / "report.md").read_text()
    with pytest.raises(UserError, match="ran on A CPU"):
        publish(run("d", "thread", "ok", "Other CPU"), destination, keep_others=True)


def test_cases_that_ran_under_other_limits_are_joined(tmp_path):
    for case, outcome, limit in (("loop", "oom", 2**30), ("thread", "ok", 3 * 2**30)):
        trial = replace(record(case, outcome, folder=f"trials/{case}"), limit_bytes=limit)
        publish(store(tmp_path / case, [trial]).path, tmp_path / "published", keep_others=True)
    joined = load_run(tmp_path / "published").records
    assert [(r.case, r.limit_bytes) for r in joined] == [("thread", 3 * 2**30), ("loop", 2**30)]


def test_each_joined_case_is_described_as_it_ran(tmp_path):
    changed = (
        DEFINITION.replace("A plain loop", "A longer loop")
        .replace("A thread a point", "Two threads")
        .replace("fewer images", "more points")
    )
    first = store(tmp_path / "a", [record(c, folder=f"trials/{c}") for c in ("loop", "thread")])
    installed = {"environments": {"new-cpu": Installation("3.12")}}
    later = store(tmp_path / "b", [record("loop", folder="trials/loop")], changed, entry=installed)
    for run in (first, later):
        publish(run.path, tmp_path / "published", keep_others=True)
    entry = load_run(tmp_path / "published").manifest.benchmarks["demo"]
    summaries = [entry.definition.cases[case].summary for case in ("loop", "thread")]
    assert summaries == ["A longer loop", "A thread a point"]
    assert entry.definition.profiles["standard"].note == "more points"
    assert entry.environments["new-cpu"].python == "3.12"


def test_the_report_names_other_data_that_a_joined_case_read(tmp_path):
    for case, digest in (("loop", "aaaa"), ("thread", "bbbb"), ("gc", "aaaa")):
        data = {"data": DataSet("photos.tar", digest)}
        run = store(tmp_path / case, [record(case, folder=f"trials/{case}")], entry=data)
        publish(run.path, tmp_path / "published", keep_others=True)
    report = (tmp_path / "published" / "report.md").read_text()
    assert re.findall(r"\| demo \| (\w+) \|.*photos.tar `(\w+)`", report) == [
        ("thread", "bbbb"),
        ("data", "aaaa"),
    ]


def test_a_run_whose_cases_were_all_replaced_leaves_the_provenance(tmp_path):
    for commit, cases in (("a", ["loop", "thread"]), ("b", ["loop"]), ("c", ["thread"])):
        trials = [record(case, folder=f"trials/{case}") for case in cases]
        run = store(tmp_path / commit, trials, machine={"commit": commit})
        publish(run.path, tmp_path / "published", keep_others=True)
    manifest = load_run(tmp_path / "published").manifest
    assert manifest.provenance_of("demo").commit == "c"
    added = manifest.benchmarks["demo"].added
    assert [(a.cases, a.provenance.commit) for a in added] == [(["loop"], "b")]


def test_times_of_two_runs_are_never_joined_in_one_figure(tmp_path):
    def run(folder, *cases):
        return store(tmp_path / folder, [record(c, folder=f"trials/{c}") for c in cases]).path

    publish(run("a", "loop", "gc", "fast"), tmp_path / "published")
    with pytest.raises(UserError, match="published ones of gc"):
        publish(run("b", "fast"), tmp_path / "published", keep_others=True)
    publish(run("c", "gc", "fast"), tmp_path / "published", keep_others=True)
    assert len(load_run(tmp_path / "published").records) == 3


def test_current_stores_todays_claims_with_the_records(tmp_path, monkeypatch):
    today = definition(DEFINITION.replace("ok('thread')", "oom('thread')"))
    monkeypatch.setattr(catalog, "find", lambda name: SimpleNamespace(definition=today))
    run = store(tmp_path / "a", [record("loop", "oom"), record("thread", "oom")])
    publish(run.path, tmp_path / "published", current=True)
    assert load_run(tmp_path / "published").definitions["demo"].claims == today.claims
    assert today.claims != run.definitions["demo"].claims


def test_the_names_of_the_node_that_ran_it_go_too(tmp_path, monkeypatch):
    log = tmp_path / "trials/toy/python/nap-cpu-0/log.txt"
    log.parent.mkdir(parents=True)
    log.write_text("NCCL WARN rack7:41 failed for alee")
    names.note_those_in(log)
    monkeypatch.setattr("socket.gethostname", lambda: "laptop")
    monkeypatch.setenv("LOGNAME", "ann")
    assert Scrubber(tmp_path).text(log.read_text()) == "NCCL WARN HOST:41 failed for USER"
