"""A run in parts: their order, the archive that each leaves however it ends, and joining them."""

import json
import shutil
import signal
import zipfile
from dataclasses import replace

import pytest

from harness import TOY, left_behind, records, start, wait_until
from made_up_runs import record, store
from oombench import catalog
from oombench.errors import UserError
from oombench.formats.manifest import Gpu, Installation, Options
from oombench.formats.run import load_run
from oombench.running import runner
from oombench.running.archive import Archive
from oombench.running.joining import joined
from oombench.running.plan import Request, plan

IN_PARTS = """
[profiles.check]
memory = "192MiB"
environments = ["python"]
parts = { 1 = ["shell", "hog"], 2 = ["nap"], 3 = ["look", "stubborn"] }
on_both = ["hog"]
"""
OPTIONS = ["--profile=check", "--backend=process", "--no-report"]


@pytest.fixture
def toy(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = shutil.copytree(TOY, tmp_path / "toy") / "benchmark.toml"
    path.write_text(path.read_text() + IN_PARTS)
    return path.parent


def cases_in(archive):
    return [each.case for each in load_run(archive).records] if archive.exists() else None


def test_parts_run_in_order_or_alone(toy):
    def planned(**options):
        return [
            f"{t.case}@{t.device}" for t in plan([catalog.load(toy)], Request("check", **options))
        ]

    assert planned() == ["hog@cpu", "shell@cpu", "nap@cpu", "stubborn@cpu", "look@cpu"]
    assert planned(parts=[1], devices=["cpu", "gpu"]) == ["hog@cpu", "hog@gpu", "shell@gpu"]
    assert planned(cases=["nap"], devices=["cpu", "gpu"]) == ["nap@cpu", "nap@gpu"]
    with pytest.raises(UserError, match=r"no part 4\. Its parts: 1, 2, 3"):
        planned(parts=[4])
    with pytest.raises(UserError, match="in another part"):
        planned(parts=[1], cases=["nap"])


@pytest.mark.parametrize(
    ("written", "problem"),
    [
        ('2 = ["nap", "hog"]', "'hog' is in part 1 too"),
        ('2 = ["nab"]', "Did you mean 'nap'"),
        ('first = ["nap"]', "valid integer"),
    ],
)
def test_a_wrong_part_is_named(toy, written, problem):
    path = toy / "benchmark.toml"
    path.write_text(path.read_text().replace('2 = ["nap"]', written))
    with pytest.raises(UserError, match=problem):
        catalog.load(toy)


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["SIGTERM", "SIGINT", "SIGHUP", "SIGKILL"])
def test_a_stopped_run_leaves_its_archive(toy, tmp_path, ending):
    out, archive = tmp_path / "runs/check-part2-part3-1", tmp_path / "back/check-part2-part3-1.zip"
    running = start("run", toy, *OPTIONS, "--part=3,2", "--archive-in=back")
    wait_until(lambda: cases_in(archive) and any(out.glob("trials/*/*/stubborn*/log.txt")))
    running.send_signal(getattr(signal, ending))
    said = running.communicate(timeout=60)[0]
    run = load_run(archive)
    assert [each.case for each in run.records] == ["nap"] and not run.manifest.finished
    assert run.timeline(run.records[0]) and list(archive.parent.iterdir()) == [archive]
    assert not any(run.path.rglob("job.json"))
    assert ending == "SIGKILL" or archive.name in said
    wait_until(lambda: not left_behind(out, "none"))


def test_an_error_leaves_the_archive(toy, tmp_path, monkeypatch):
    def fail(self, ending):
        raise RuntimeError("a fault of ours")

    monkeypatch.setattr(runner.Progress, "finished", fail)
    benchmarks, request = [catalog.load(toy)], Request("check", parts=[2])
    placement = runner.Placement("process", [], None, None, None)
    with pytest.raises(RuntimeError, match="of ours"):
        runner.carry_out(plan(benchmarks, request), request, {}, placement, None, Archive(True))
    assert cases_in(tmp_path / "runs/check-part2-1.zip") == ["nap"]


def test_an_archive_replaces_only_that_of_the_same_run(oombench, toy, tmp_path):
    with zipfile.ZipFile(tmp_path / "data.zip", "w") as own:
        own.writestr("data/labels.csv", "cat")
    before = (tmp_path / "data.zip").read_bytes()
    for case in ("shell", "nap"):
        oombench("run", toy, *OPTIONS, "--case", case, "--archive", "--out=data")
    shutil.rmtree(tmp_path / "data")
    oombench("run", toy, *OPTIONS, "--case=look", "--archive", "--out=data")
    assert (tmp_path / "data.zip").read_bytes() == before
    assert cases_in(tmp_path / "data.oombench.zip") == ["shell", "nap"]
    assert cases_in(tmp_path / "data.oombench-2.zip") == ["look"]


def test_the_archives_of_parts_are_published_as_one_run(oombench, toy, tmp_path):
    for part in "12":
        oombench("run", toy, *OPTIONS, "--part", part, "--archive-in=back")
        shutil.rmtree(tmp_path / "runs")
    oombench("publish", *sorted(tmp_path.glob("back/*")), "card")
    run = load_run(tmp_path / "card")
    assert [each["case"] for each in records(run.path)] == ["hog", "shell", "nap"]
    assert run.timeline(run.records[0]) and run.timeline(run.records[2])
    assert [row["verdict"] for row in json.loads((run.path / "claims.json").read_text())] == [
        "holds",
        "not_measured",
    ]

    oombench("run", toy, *OPTIONS, "--part=3", "--case=look", "--out=later")
    oombench("publish", "card", "later", "card")
    run = load_run(tmp_path / "card")
    assert [each.case for each in run.records] == ["hog", "shell", "nap", "look"]
    assert run.timeline(run.records[0]) and run.events(run.records[3])


H100 = {"gpus": [Gpu("H100")]}


def test_a_joined_run_names_each_machine_and_has_each_trial_once(tmp_path):
    skipped = replace(record("gc", "skipped"), folder=None)
    resumed = H100 | {"kernel": "4.4", "commit": "aaa bbb"}
    first = store(tmp_path / "a", [record("loop", "oom"), skipped], machine=resumed)
    other = H100 | {"cpu": "Other CPU", "kernel": "6.18", "commit": "bbb"}
    second = store(tmp_path / "b", [record("gc")], machine=other, finished=False)
    with joined([first.path, second.path, shutil.copytree(first.path, tmp_path / "c")]) as folder:
        run = load_run(folder)
    assert [(each.case, each.outcome) for each in run.records] == [("loop", "oom"), ("gc", "ok")]
    machine = run.manifest.provenance
    assert (machine.cpu, machine.kernel) == ("Some CPU or Other CPU", "4.4 or 6.18")
    assert machine.commit == "aaa bbb"
    assert not run.manifest.finished


def with_torch(release):
    return {"environments": {"old-cpu": Installation("3.12", {"torch": release})}}


@pytest.mark.parametrize(
    ("case", "other", "problem"),
    [
        ("gc", {"machine": {"gpus": [Gpu("H200")]}}, "their cards"),
        ("gc", {"machine": {"cores": 16}}, "number of cores"),
        ("gc", {"options": Options(seed=1)}, "their options"),
        ("gc", {"entry": {"source_digest": "other"}}, "demo's code"),
        ("gc", {"entry": with_torch("2.13.0")}, "installed packages"),
        ("loop", {}, "both ran demo loop"),
    ],
)
def test_runs_that_are_not_parts_of_one_are_refused(tmp_path, case, other, problem):
    first = store(tmp_path / "a", [record("loop", "oom")], machine=H100, entry=with_torch("2.11.0"))
    second = store(tmp_path / "b", [record(case)], **other)
    with pytest.raises(UserError, match=problem), joined([first.path, second.path]):
        pass
