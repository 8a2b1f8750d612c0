"""What release 0.1.0 offered and stored. That release wrote everything in stored-by-0.1.0/."""

import importlib
import json
import os
import shutil
import subprocess
import sys

import pytest
from pydantic import BaseModel

from harness import ROOT
from oombench import released
from oombench.formats import definition
from oombench.formats.run import load_run

STORED = ROOT / "tests" / "stored-by-0.1.0"
INTERFACE = json.loads((STORED / "interface.json").read_text())


def holds_all_of(new, old):
    if isinstance(old, dict):
        return all(key in new and holds_all_of(new[key], value) for key, value in old.items())
    if isinstance(old, list):
        return len(new) == len(old) and all(map(holds_all_of, new, old))
    return new == old


@pytest.mark.parametrize("folder", [STORED / "run", STORED / "watched", ROOT / "results/standard"])
def test_a_stored_run_opens_whole(folder):
    run = load_run(folder)
    lines = [json.loads(line) for line in (folder / "trials.jsonl").read_text().splitlines()]
    assert holds_all_of([record.to_json() for record in run.records], lines)
    assert holds_all_of(run.manifest.to_json(), json.loads((folder / "run.json").read_text()))
    assert all(run.timeline(record) for record in run.records if record.folder)


def test_its_report_has_the_same_verdict_and_shows_what_was_set(oombench, tmp_path):
    oombench("report", STORED / "run", STORED / "watched", "--out", tmp_path)
    was, now = (json.loads((f / "claims.json").read_text()) for f in (STORED / "run", tmp_path))
    was[0]["evidence"] = was[0]["evidence"].replace("flat", "flat (0 B a step over 20 steps)")
    assert [claim for claim in now if claim in was] == was and was[0]["verdict"] == "holds"
    page = (tmp_path / "report.md").read_text()
    assert "**Set for this run:** steps=20" in page and "memory grew steadily" in page


def test_a_later_default_does_not_reach_a_stored_run():
    for name, table in vars(definition).items():
        if isinstance(table, type) and issubclass(table, BaseModel) and table is not BaseModel:
            for key, field in table.model_fields.items():
                is_empty = not field.default or field.default == definition.OnGpu()
                assert field.is_required() or is_empty or key in definition.DEFAULTS_OF_0_1_0[name]
    stored = json.loads((STORED / "run/run.json").read_text())["benchmarks"]["my-leak"]
    assert "timeout_s" not in stored["definition"]["profiles"]["quick"]
    profile = load_run(STORED / "run").definitions["my-leak"].profiles["quick"]
    assert "timeout_s" in profile.model_fields_set and profile.timeout_s == 600


@pytest.mark.parametrize(("module", "names"), INTERFACE["exported"].items())
def test_every_exported_name_is_there(module, names):
    assert [name for name in names if not hasattr(importlib.import_module(module), name)] == []


@pytest.mark.parametrize(("command", "flags"), INTERFACE["flags"].items())
def test_every_flag_is_there(oombench, command, flags):
    shown = oombench(command, "--help").stdout
    assert [flag for flag in flags if flag not in shown] == []


@pytest.mark.parametrize(("module", "command"), released.COMMANDS.items())
def test_python_m_reaches_its_command(module, command):
    module = f"oombench.{module}".removesuffix(".__main__")
    env = {**os.environ, "OOMBENCH_IMAGE_RUNS": ""}
    shown = subprocess.check_output([sys.executable, "-m", module, "--help"], env=env, text=True)
    assert f"sage: oombench {command.replace('in-image', 'run')}" in shown


def test_a_program_for_that_release(tmp_path):
    program = f"""
import sys
from pathlib import Path
from oombench import definitions, gpus, plan
from oombench.analysis.claims import judge
from oombench.records import Record, Sample
from oombench.store import load_run
from oombench.supervisor import Job, supervise

who = dict(benchmark="b", case="c", environment="e", backend="process", device="cpu", repeat=0)
record = supervise(Job([sys.executable, "-c", "raise MemoryError"], Path("trial"), who))
assert isinstance(record, Record) and record.failure["kind"] == "host_oom"
assert record.growth.get("patterns") == [] and "proof" in record.failure
run = load_run(Path("{STORED}/run"))
assert run.manifest["benchmarks"]["my-leak"]["settings"] == {{"steps": 20}}
assert ("copy-frees", "holds") in [(claim.id, claim.verdict) for claim in judge([run])]
assert isinstance(run.timeline(run.records[0])[0], Sample)
assert len(plan.plan([definitions.find("paddle-reader")], plan.Request("quick"))) == 2
assert gpus.device_request("0").device_ids == ["0"]
"""
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)


@pytest.mark.parametrize("module", released.MODULES)
def test_an_old_module_has_its_successors_names(module):
    old, new = (
        importlib.import_module(f"oombench.{name}")
        for name in (module, released.MODULES[module].split()[0])
    )
    public = [name for name in vars(new) if not name.startswith("_")]
    assert public and all(hasattr(old, name) for name in public)


def test_a_job_that_it_queued_on_slurm_still_runs(tmp_path):
    (tmp_path / "trial").mkdir()
    shutil.copy(STORED / "job.json", tmp_path / "trial")
    program = "from oombench.backends.slurm_node import run; run('trial')"
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)
    record = json.loads((tmp_path / "trial/record.json").read_text())
    assert (record["outcome"], record["params"]) == ("oom", {"steps": 2})
