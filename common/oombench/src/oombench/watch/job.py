"""Running a user's own command under the supervisor, and storing it as a run of one trial."""

import json
import logging
import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import count
from pathlib import Path

from oombench.errors import UserError
from oombench.files import write_durably, write_json
from oombench.formats.record import MANIFEST, RECORDS, Identity, Record, Why
from oombench.machine.proc import read_process
from oombench.supervisor import Job, supervise
from oombench.supervisor.job import RECORD_FILE
from oombench.watch.diagnosis import Row, diagnose
from oombench.watch.live import Live
from oombench.watch.why.entering import PROBE_FOLDER, variables_for

_BENCHMARK, _CASE = "watch", "job"
_IDENTITY = Identity(_BENCHMARK, _CASE, "own", "process", "cpu", repeat=0)


def run(
    command: list[str], folder: Path, limit: int | None, timeout_s: float | None, why: bool = False
) -> Record:
    variables = variables_for(folder) if why else {}
    job = Job(command, folder, _IDENTITY, variables, limit, timeout_s=timeout_s, passthrough=True)
    record = _with_device(supervise(job, Live(folder, aloud=False)))
    return _with_findings(record, folder)


def observe(pid: int, folder: Path, timeout_s: float | None) -> Record:
    """Follow a process that is running already."""
    job = Job([], folder, _IDENTITY, timeout_s=timeout_s, passthrough=True, meter="pss", pid=pid)
    return _with_device(supervise(job, Live(folder, aloud=True)))


def check_running(pid: int) -> None:
    if pid == os.getpid() or str(pid) not in os.listdir("/proc") or read_process(pid) is None:
        raise UserError(f"--pid: no process {pid} is running", "`ps -u $USER` lists yours.")


def latest(out: Path) -> Path | None:
    """The folder of the last job under `out`, if that is the --out of `watch`."""
    numbered = {
        int(number): record.parent
        for record in out.glob(f"{_CASE}-*/{RECORD_FILE}")
        if (number := record.parent.name.partition("-")[2]).isdecimal()
    }
    return numbered[max(numbered)] if numbered else None


def catch_up(path: Path) -> Path:
    """If `path` has a job that is running or whose `watch` was killed, make it a run of that."""
    from oombench.formats.run import parse_record

    is_a_job = path.resolve().name.startswith(f"{_CASE}-") and (path / RECORD_FILE).is_file()
    folder = path.resolve() if is_a_job else latest(path)
    if folder is None:
        return path
    try:
        record = parse_record((folder / RECORD_FILE).read_bytes(), str(folder / RECORD_FILE))
    except ValueError as error:
        raise UserError(f"{folder / RECORD_FILE} is damaged ({error}).") from None
    stored = folder.parent / RECORDS
    is_stored = stored.is_file() and json.dumps(folder.name) in stored.read_text()
    if not is_stored or '"outcome": "unknown"' in stored.read_text():
        _refuse_a_benchmark_run(folder.parent)
        record = _with_findings(_with_device(record), folder)
        _save_as_run(record, diagnose(record), folder)
    return folder.parent


def check_writable(path: Path) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UserError(f"--json: can't make {path.parent}: {error.strerror}.") from None
    if path.is_dir():
        raise UserError(f"--json: {path} is a folder. Give a file name, or use --out.")
    if not os.access(path if path.exists() else path.parent, os.W_OK):
        raise UserError(f"--json: {path} can't be written. Choose another place.")


@contextmanager
def job_folder(out: Path | None) -> Iterator[Path]:
    """A new numbered folder under `out`, so that earlier jobs keep theirs, or a temporary one."""
    if out is None:
        with tempfile.TemporaryDirectory(prefix="oombench-", ignore_cleanup_errors=True) as folder:
            yield Path(folder)
        return
    try:
        _refuse_a_benchmark_run(out)
        out.mkdir(parents=True, exist_ok=True)
        made = next(path for n in count(1) if _made(path := out / f"{_CASE}-{n}"))
    except OSError as error:
        raise UserError(f"--out: can't write to {out}: {error.strerror}.") from None
    yield made


def save_record(record: Record, path: Path) -> None:
    # Written in place, as the path may be /dev/stdout or a pipe.
    with path.open("a" if path.is_symlink() and path.parent == Path("/dev") else "w") as file:
        file.write(json.dumps(record.to_json()) + "\n")


def save_report(record: Record, rows: Sequence[Row], folder: Path) -> Path:
    """Make the folder above `folder` a run of this job, with its report."""
    from oombench.formats.run import load_run
    from oombench.report import write_report

    _save_as_run(record, rows, folder)
    return write_report([load_run(folder.parent)], folder.parent)


def _save_as_run(record: Record, rows: Sequence[Row], folder: Path) -> None:
    from oombench.formats.manifest import Manifest

    out = folder.parent
    # The command is left out, as its arguments may hold secrets.
    diagnosis = [f"{label}: {text}" for label, text in rows]
    Manifest(profile=_BENCHMARK, backend=record.backend, diagnosis=diagnosis).save(out)
    write_durably(out / RECORDS, json.dumps(replace(record, folder=folder.name).to_json()) + "\n")


def _with_device(record: Record) -> Record:
    return replace(record, device="gpu") if record.peak_device_bytes else record


def _with_findings(record: Record, folder: Path) -> Record:
    # Findings quote the job's source, which may have been edited since they were made.
    if record.why or not (folder / PROBE_FOLDER).is_dir():
        return record
    from oombench.watch.why.findings import with_findings

    try:
        record = with_findings(record, folder / PROBE_FOLDER)
    except Exception as error:  # none may lose the plain diagnosis, or the job's exit status
        logging.getLogger(__name__).info("reading the probe's notes failed", exc_info=True)
        return replace(record, why=Why(not_entered=f"its notes could not be read ({error!r})"))
    if record.outcome != "unknown":  # or its supervisor may still be writing there
        with suppress(OSError):
            write_json(folder / RECORD_FILE, record.to_json())
    return record


def _made(folder: Path) -> bool:
    try:
        folder.mkdir()
    except FileExistsError:
        return False
    return True


def _refuse_a_benchmark_run(out: Path) -> None:
    if not any((out / name).exists() for name in (MANIFEST, RECORDS, "report.html", "report.md")):
        return
    try:
        is_ours = bool(json.loads((out / MANIFEST).read_bytes())["diagnosis"])
    except (OSError, ValueError, TypeError, KeyError):
        is_ours = False
    if not is_ours:
        raise UserError(f"--out: {out} holds results that are not from `watch`. Choose another.")
