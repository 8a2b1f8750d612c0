"""What a dry run holds back. None of this needs PyTorch."""

import http.server
import sys
import threading

import pytest

from oombench.environments.interpreters import find_python
from oombench.errors import Unavailable
from oombench.fit import cards
from oomkit.dryrun.guard import landlock
from oomkit.dryrun.launch import dry_run

CHANGES = {
    "write": "Path('run/last.pt').write_text('new'); assert open('run/last.pt').read() == 'new'",
    "append": "open('run/last.pt', 'a').write('!'); assert open('run/last.pt').read() == 'real!'",
    "replace": "open('t', 'w').write('new'); os.replace('t', 'run/last.pt'); assert len(ls()) == 2",
    "remove": "os.remove('run/last.pt'); assert os.listdir('run') == []",
    "clear": "shutil.rmtree('run'); os.makedirs('run/a'); assert os.listdir('run') == ['a']",
    "move": "shutil.move('run', 'old'); assert open('old/last.pt').read() == 'real'",
    "copy": "shutil.copytree('run', 'b'); assert glob.glob('b/*') == ['b/last.pt']",
    "link": "os.symlink('run/last.pt', 'best'); open('best', 'w').write('new')",
    "through a link": "open('latest', 'w').write('new')",
    "truncate": "os.truncate('run/last.pt', 0)",
    "enter": "os.mkdir('out'); os.chdir('out'); assert open('../run/last.pt').read() == 'real'",
    "database": "sqlite3.connect('study.db').execute('create table t (a)')",
    "as SQLAlchemy": "sqlite3.dbapi2.connect('study.db').execute('create table t (a)')",
    "pathlib": "Path('run/last.pt').unlink(); Path('a').mkdir(); assert ls('run') == []",
    "shell": "os.system('rm -r run'); subprocess.run(['rm', '-r', 'run'], check=True)",
    "child": "subprocess.run([sys.executable, '-c', 'open(\"run/last.pt\", \"w\")'], check=True)",
}
PRELUDE = """\
import ctypes, glob, os, shutil, sqlite3, subprocess, sys, urllib.request
from os import listdir as ls
from pathlib import Path
"""


@pytest.fixture
def run_dry(tmp_path, monkeypatch):
    """Runs a line in a folder with a checkpoint, and sees that the folder is as it was."""
    (tmp_path / "run").mkdir()
    (tmp_path / "run/last.pt").write_text("real")
    (tmp_path / "latest").symlink_to("run/last.pt")
    monkeypatch.chdir(tmp_path)

    def run(line, python=sys.executable):
        done = dry_run([python, "-c", f"{PRELUDE}{line}\nprint('done')"], cards.UNNAMED)
        assert sorted(path.name for path in tmp_path.rglob("*")) == ["last.pt", "latest", "run"]
        assert (tmp_path / "run/last.pt").read_text() == "real"
        return done

    return run


@pytest.mark.parametrize("change", CHANGES)
def test_the_script_sees_its_changes_and_nobody_else_does(run_dry, change):
    assert run_dry(CHANGES[change]).output == "done\n"


@pytest.mark.parametrize("change", ["write", "pathlib"])
def test_the_pathlib_of_an_old_python_is_held_back_too(run_dry, change):
    try:
        python = find_python("3.8")
    except Unavailable as reason:
        pytest.skip(str(reason))
    assert run_dry(CHANGES[change], str(python)).output == "done\n"


@pytest.mark.skipif(not landlock.version(), reason="this kernel has no Landlock")
def test_native_code_is_refused(run_dry):
    assert run_dry("assert ctypes.CDLL(None).unlink(b'run/last.pt') == -1").output == "done\n"


def test_downloads_go_through_and_uploads_do_not(run_dry):
    asked = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.command)
            self.send_response(204)
            self.end_headers()

        do_POST = do_GET

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        opener = "urllib.request.build_opener(urllib.request.ProxyHandler({})).open"
        address = f"http://127.0.0.1:{server.server_port}/"
        done = run_dry(f"{opener}({address!r}); {opener}({address!r}, b'weights')")
        server.shutdown()
    assert asked == ["GET"] and "POST to 127.0.0.1" in done.findings.held_back


def test_a_tracker_is_switched_off(run_dry, tmp_path_factory, monkeypatch):
    library = tmp_path_factory.mktemp("library")
    (library / "wandb.py").write_text("def init(mode=None): return mode")
    monkeypatch.setenv("PYTHONPATH", str(library))
    assert run_dry("import wandb; print(wandb.init(mode='online'))").output == "disabled\ndone\n"
