"""A journal resumes the function that wrote it, and no other."""

import json
import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from functools import lru_cache, partial

import numpy as np
import pytest

from harness import ROOT
from oomkit import sweep
from oomkit.sweep.fingerprint import fingerprint


def run(function, journal, **options):
    return sweep.run(function, [{"n": 2}], journal=journal, preload=[], progress=False, **options)


def closure(value):
    return lambda n: (n, value)


@dataclass
class Model:
    width: object

    def __call__(self, n):
        return n

    def fit(self, n):
        return n

    def score(self, n):
        return -n


def test_unlike_functions_have_unlike_fingerprints():
    values = ["small", "large", 1, 1.0, True, [1], (1,), {1}, {"a": 1}, {"a": 2}, int, float]
    values += [np.zeros(9999), np.eye(1, 9999, 5000)[0], np.zeros((2, 3)).T, np.float32(1)]
    values += [
        np.eye(3)[:, 0],
        np.eye(3)[:, 1],
        np.array(["a", None]),
        np.array([1], "M8[D]"),
        np.array([2], "M8[D]"),
        ROOT,
        ROOT / "a",
    ]
    values += [
        re.compile("a"),
        re.compile("b"),
        np.sin,
        np.cos,
        Model(1),
        Model(2),
        closure(1),
        closure(2),
    ]
    functions = [make(v) for v in values for make in (closure, Model, partial(partial, dict, 0))]
    functions += [partial(dict, model="small"), partial(dict, model="large")]
    functions += [lambda n: n + 1, lambda n: n + 2, lambda n: n - 1, lambda n=3: n - 1]
    functions += [lambda n: min(n), lambda n: max(n), Model(1).fit, Model(2).fit, Model(1).score]
    functions += [lru_cache(closure("a")), lru_cache(closure("b"))]
    assert len({fingerprint(function, {}).own for function in functions}) == len(functions)


def test_objects_that_all_refer_to_each_other_are_walked_once():
    def marks(last):
        layers = [Model(width) for width in [*range(40), last]]
        for layer in layers:
            layer.others = list(layers)
        return fingerprint(layers[0].fit, {})

    assert marks(1) == marks(1) != marks(2)


def test_another_functions_results_are_refused_unless_accepted(tmp_path):
    journal = tmp_path / "sweep.jsonl"
    run(partial(dict, model="small"), journal)
    assert run(partial(dict, model="small"), journal)[0].resumed
    with pytest.raises(ValueError, match=r"results of another dict.*accept_changes"):
        run(partial(dict, model="large"), journal)
    assert run(partial(dict, model="large"), journal, accept_changes=True)[0].resumed


def test_a_mended_function_retries_what_failed(tmp_path):
    assert not run(lambda n: n / 0, tmp_path / "sweep.jsonl")[0].ok
    assert run(lambda n: n / 1, tmp_path / "sweep.jsonl")[0].value == 2


def test_a_new_process_and_moved_lines_resume_and_a_changed_global_warns(tmp_path):
    source = """
import argparse, functools, logging, sys
from oomkit import sweep
def size(): return sys.argv and SIZE
def train(n, options):
    logging.getLogger().debug(n in {"a", "b", "c"})
    return n * size()
SIZE = int(sys.argv[1])
options = argparse.Namespace(names={"x", "y", "z"}, log=logging.getLogger("mine"))
options.itself = options
print(sweep.run(functools.partial(train, options=options), [{"n": 2}], journal="j")[0].resumed)
"""

    def started(before, size, seed):
        command = [sys.executable, "-c", before + source, size]
        env = {**os.environ, "PYTHONHASHSEED": seed}
        done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
        return done.stdout.strip(), "has changed" in done.stderr

    assert started("", "1", "1") == ("False", False)
    assert started("# a note\n\n", "1", "2") == ("True", False)
    assert started("", "5", "3") == ("True", True)


def test_a_journal_of_the_first_release_resumes(tmp_path):
    journal = shutil.copy(ROOT / "tests/stored-by-0.1.0/sweep.jsonl", tmp_path)
    points = sweep.grid(n=[1, (2, 3), 4])
    with pytest.warns(UserWarning, match="doesn't say which dict"):
        results = sweep.run(partial(dict, a=0), points, journal=journal, preload=[], progress=False)
    assert [result.resumed for result in results] == [True, True, False]
    assert [result.value for result in results] == [{"a": 0, **point} for point in points]
    with open(journal) as lines:
        assert ["fingerprint" in json.loads(line) for line in lines] == [False, False, True]
