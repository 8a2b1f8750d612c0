"""The one-file bundle, with no network, beside a Python that has PyTorch and nothing else."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from harness import HEADLINES, ROOT, records

# PyTorch and what it requires.
TORCH = ("torch", "functorch", "filelock", "fsspec", "jinja2", "markupsafe", "mpmath", "networkx")
TORCH += ("sympy", "typing_extensions", "nvidia", "triton", "cuda")
WITH_TORCH = ("gpu-config", "input-pipeline", "torch-oom-batching")


@pytest.fixture(scope="module")
def node(python_of, tmp_path_factory):
    folder = tmp_path_factory.mktemp("node")
    bundle, python = folder / "oombench.pyz", folder / "env/bin/python"
    subprocess.run([python_of("torch"), "-m", "venv", "--without-pip", folder / "env"], check=True)
    (packages,) = folder.glob("env/lib/*/site-packages")
    for path in python_of("torch").parents[1].glob("lib/*/site-packages/*"):
        if path.name.lower().startswith(TORCH):
            (packages / path.name).symlink_to(path)
    build = [sys.executable, ROOT / "bundle/build.py", "--python-version=3.11", "--out", bundle]
    subprocess.run(build, check=True)
    offline = ["unshare", "--net", "--map-current-user"]
    if subprocess.run([*offline, "true"]).returncode:
        offline = []
    kept = {name: value for name, value in os.environ.items() if name.startswith("OPENBLAS")}

    def run(*arguments, status=0):
        done = subprocess.run(
            [*offline, python, bundle, *arguments],
            cwd=folder,
            env={"HOME": str(folder), "PATH": os.defpath, **kept},
            capture_output=True,
            text=True,
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout + done.stderr

    run.folder = folder
    return run


def test_it_is_small_and_examines_the_machine(node):
    assert (node.folder / "oombench.pyz").stat().st_size <= 20 * 2**20
    checks = {check["name"]: check for check in json.loads(node("doctor", "--json"))["checks"]}
    assert checks["PyTorch"]["detail"].startswith("2.13")


def test_a_watched_job_gets_nothing_of_it(node):
    assert "PYTHONPATH" not in node("watch", "--", "env")


def test_the_quick_pair_runs_and_the_other_frameworks_are_skipped(node):
    node("run", *HEADLINES, "--out=quick")
    found = {record["case"]: record for record in records(node.folder / "quick")}
    assert (found.pop("fixed")["outcome"], found.pop("max-tokens")["outcome"]) == ("oom", "ok")
    assert {record["reason"] for record in found.values()} == {
        "the interpreter has no tensorflow",
        "the interpreter has no paddle",
    }
    assert "The bundle has no" in node("report", "quick", status=2)


def test_gpu_check_leaves_one_archive_for_report_and_publish(node, oombench, tmp_path):
    # One thread: PyTorch's threads spin, and time out when other tests have the cores.
    options = ["--profile=gpu-check", "--environment=torch", "--repeat=1", "--set=threads=1"]
    said = node("run", *WITH_TORCH, *options)
    archive = Path(said.partition("`publish`: ")[2].splitlines()[0]).rename(tmp_path / "node.zip")
    page = Path(oombench("report", archive).stdout.strip())
    assert page.parent.name == "node-report" and "PyTorch 2.13" in page.read_text()
    oombench("publish", archive, tmp_path / "published")
    published = records(tmp_path / "published")
    assert len({record["benchmark"] for record in published}) >= 3
    failed = {r["case"]: r["outcome"] for r in published if r["outcome"] != "ok"}
    assert failed == {"fixed": "oom", "limited": "oom"}

    archive.write_bytes(archive.read_bytes()[:5000])
    assert "Copy it again" in oombench("report", archive, check=False).stderr


def test_a_remedy_whose_package_is_missing_is_skipped_alone(node, python_of):
    options = ["--profile=gpu-check", "--environment=torch-short", "--case=plain,lora"]
    options += ["--set=threads=1", "--set=steps={short=2}"]
    node("run", "torch-memory", *options, "--out=bare")
    assert {r["reason"] for r in records(node.folder / "bare")} == {
        "the interpreter has no transformers"
    }
    node("run", "torch-memory", *options, "--out=no-peft", "--python", python_of("torch"))
    plain, lora = records(node.folder / "no-peft")
    assert (plain["outcome"], lora["reason"]) == ("ok", "the interpreter has no peft")
