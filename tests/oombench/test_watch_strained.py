"""`watch` on jobs that are short of memory or of disk, and on its own death."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from harness import wait_until
from oombench.formats.run import load_run
from oombench.machine import cgroup
from oomkit.sizes import MIB

pytestmark = pytest.mark.slow

WATCH = [Path(sys.executable).with_name("oombench"), "watch"]
PYTHON = ["--", sys.executable, "-c"]
# Reads a map until told to stop, and keeps 2 MiB a step until it holds `most` MiB.
MAPS = """
import mmap, os, random, select, sys
from oomkit import trial
file = open({path!r}, "rb")
os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
pages, kept = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ), []
for step in range({steps}):
    if select.select([sys.stdin], [], [], 0.03)[0]:
        break
    if 2 * len(kept) < {most}:
        kept.append(b"x" * 2 * 2**20)
    for at in {places}:
        pages[at % len(pages)]
    if {marked}:
        trial.step()
"""
SCATTERED = "random.sample(range(len(pages)), 500)"
IN_ORDER = "range(step << 23, step + 1 << 23, 4096)"
FILLS_THE_DISK = """
import os, time
from oomkit import trial
events, kept = os.environ["OOMBENCH_EVENTS"], []
for step in range(150):
    if step == 30:
        {spoil}
    if step > 30:
        kept.append(b"x" * {mib} * 2**20)
    sum(range(200_000))  # or a fast machine would take the job for idle
    time.sleep(0.04)
    trial.step(note="." * 4096)
"""


@pytest.fixture
def limited():
    """A cgroup of 300 MiB that is not `watch`'s own."""
    group = cgroup.create(f"test-{os.getpid()}", 300 * MIB)
    if group is None:
        pytest.skip("no memory cgroup can be made here")
    yield group
    group.remove()


@pytest.fixture
def data(tmp_path):
    def write(mib):
        with path.open("wb") as file:
            file.writelines([os.urandom(MIB)] * mib)
            os.fsync(file.fileno())
        return str(path)

    path = tmp_path / "data"
    yield write
    path.unlink(missing_ok=True)


@pytest.mark.parametrize(("is_ours", "marked"), [(True, True), (False, False)])
def test_thrashing_is_told_everywhere_and_ends_nothing(
    oombench, tmp_path, limited, data, is_ours, marked
):
    job = MAPS.format(path=data(80), steps=10**6, most=250, places=SCATTERED, marked=marked)
    out, limit = tmp_path / "out", ["--memory=300MiB"] * is_ours
    with subprocess.Popen(
        [*WATCH, *limit, "--out", out, *PYTHON, job],
        stdin=subprocess.PIPE,
        stderr=subprocess.PIPE,
        preexec_fn=None if is_ours else limited.join,
    ) as watch:
        status = out / "job-1/status.txt"
        wait_until(lambda: status.exists() and "Thrashing:" in status.read_text())
        assert "Thrashing:" in oombench("status", out).stdout
        live, _, diagnosis = watch.communicate(b"\n")[1].decode().partition("Outcome:")
    (record,) = load_run(out).records
    assert (record.outcome, record.leak, record.thrashing.limit_bytes) == ("ok", True, 300 * MIB)
    assert live.count("the job is thrashing") == 1 and "Thrashing:" in diagnosis
    assert "short of memory" in (out / "report.html").read_text()


def test_streaming_more_than_the_limit_is_no_thrashing(tmp_path, limited, data):
    job = MAPS.format(path=data(200), steps=200, most=70, places=IN_ORDER, marked=True)
    command = [*WATCH, "--memory=128MiB", "--out", tmp_path / "out", *PYTHON, job]
    with subprocess.Popen(command, stdin=subprocess.PIPE) as watch:
        watch.wait()
    (record,) = load_run(tmp_path / "out").records
    assert (record.outcome, record.leak, record.thrashing) == ("ok", False, None)


@pytest.fixture
def small_disk(tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1m", "tmpfs", disk]).returncode:
        pytest.skip("no tmpfs can be mounted here")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


@pytest.mark.parametrize(
    ("spoil", "mib", "leak", "why"),
    [
        ("open(events + '.big', 'wb', 0).write(bytes(2**20))", 2, True, "was full"),
        ("open(events + '.big', 'wb', 0).write(bytes(2**20))", 0, False, "was full"),
        ("import resource as r; r.setrlimit(r.RLIMIT_FSIZE, (1, 1))", 2, True, "could not write"),
    ],
    ids=["a leak", "none", "a limit on file size"],
)
def test_lost_marks_decide_nothing(oombench, tmp_path, small_disk, spoil, mib, leak, why):
    job = [*PYTHON, FILLS_THE_DISK.format(spoil=spoil, mib=mib)]
    saved = tmp_path / "record.json"
    done = oombench("watch", "--json", saved, "--out", small_disk / "out", *job, check=False)
    record = json.loads(saved.read_text())
    assert record["leak"] is leak, done.stderr
    assert why in record["cut_off"] and "Cut off:" in done.stderr


def test_a_killed_watch_leaves_no_no(oombench, tmp_path):
    job = "import select, sys\nwhile not select.select([sys.stdin], [], [], 0.001)[0]: pass"
    command = [*WATCH, "--out", tmp_path, *PYTHON, job]
    with subprocess.Popen(command, stdin=subprocess.PIPE) as watch:
        status = tmp_path / "job-1/status.txt"
        wait_until(lambda: status.exists() and "no, so far" in status.read_text())
        watch.kill()
    oombench("report", tmp_path)
    (record,) = load_run(tmp_path).records
    assert record.leak is None
    assert record.growth.reason.startswith("can't tell, as the record ends after")
