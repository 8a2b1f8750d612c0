import re
import subprocess
import sys
from pathlib import Path

import pytest

from made_up_runs import DEFINITION, definition, record, repeats, standard, store
from oombench.analysis import rules
from oombench.analysis.claims import judge
from oombench.analysis.figures import read
from oombench.analysis.functions import NotMeasured, Scope
from oombench.analysis.statistics import Undecided
from oombench.analysis.studies import studies_of

MANUAL = (Path(__file__).parents[2] / "docs" / "claims.md").read_text()


def scope_of(folder, records):
    return Scope(studies_of([store(folder / "run", records)])[0], "old", "cpu")


@pytest.fixture(scope="module")
def scope(tmp_path_factory):
    on_gpu = record("fast", device="gpu", metrics={"card": "A"}, params={"batch": 32})
    return scope_of(tmp_path_factory.mktemp("rules"), [*standard(), on_gpu])


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("outcome('loop')", "oom"),
        ("outcome('new/loop')", "ok"),
        ("[ok('gc'), oom('gc'), leaks('gc'), leaks('loop')]", [True, False, False, True]),
        ("[kind('loop'), kind('gc')]", ["host_oom", None]),
        ("value('gc', 'cpu_s')", 8.0),
        ("[values('gc', 'cpu_s') | length, values('gc', 'cpu_s') | max > 8]", [3, True]),
        ("value('loop', 'failure_step')", 5),
        ("value('loop', 'growth_bytes_per_step') / 2**20", 250),
        ("[value('fast@gpu', 'card'), value('fast@gpu', 'batch')]", ["A", 32]),
        ("ratio('gc', 'fast', 'cpu_s').value", 4.0),
        ("3 < ratio('gc', 'fast', 'cpu_s').low < 4 < ratio('gc', 'fast', 'cpu_s').high", True),
        ("ratio('gc', 'fast', 'cpu_s') >= 4", True),
        ("lower('fast', 'gc', 'cpu_s', by=3)", True),
        ("lower('fast', 'gc', 'cpu_s', by=5)", False),
        ("above(ratio('gc', 'fast', 'cpu_s'), 3)", True),
        ("above(estimate('gc', 'cpu_s'), 9)", False),
        ("7 < estimate('gc', 'cpu_s').low < estimate('gc', 'cpu_s') == 8", True),
        ("lower('gc', 'fast', 'cpu_s')", False),
        ("rows('fast', 'grid') | length", 18),
        ("column('fast', 'grid', 'temperature')[:3]", [5, 10, 20]),
        ("[ran('gc'), ran('new/thread'), ran('gc@gpu')]", [True, False, False]),
        ("interval(rows('fast', 'grid') | map(attribute='temperature')).value | round", 12),
    ],
)
def test_functions(scope, expression, expected):
    assert rules.evaluate(expression, scope) == expected


@pytest.mark.parametrize(
    ("template", "text"),
    [
        ("{{ summary('loop') }}", "OOM at step 5, +250 MiB a step"),
        ("{{ summary('gc') }}", "finished, peak 400 MiB, flat (0 B a step over 4 steps)"),
        ("{{ summary('new/thread') }}", "not run"),
        ("{{ 1048576|size }}", "1.0 MiB"),
        ("{{ 0.125|percent }} {{ 2.5|seconds }} {{ 1 / 3 }}", "12.5% 2.5 s 0.333"),
        ("{{ interval([0.1, 0.11, 0.12])|percent }}", "11% (8.5% to 13.5%)"),
    ],
)
def test_evidence(scope, template, text):
    assert rules.render(template, scope) == text


@pytest.mark.parametrize(
    ("records", "expression", "reason"),
    [
        ([record("gc"), record("gc", "oom", repeat=1)], "ok('gc')", "disagree"),
        ([record("gc", leak=None)], "leaks('gc')", "too short"),
        ([record("gc", "error")], "not oom('gc')", "error"),
        ([record("gc", "error")], "value('gc', 'peak_host_bytes') < 1", "error"),
        ([record("gc")], "value('gc', 'loss') < 1", "no `loss`"),
        ([record("gc")], "rows('gc', 'grid')", "no rows"),
        ([record("gc"), record("fast")], "lower('gc', 'fast', 'cpu_s')", "2 repeats"),
        (
            [*repeats("gc", "wall_s", [9, 10]), *repeats("loop", "wall_s", [1, 1], outcome="oom")],
            "lower('loop', 'gc', 'wall_s')",
            "did not both finish",
        ),
        (
            standard(),
            "lower('fast', 'gc', 'cpu_s', by=3.9)",
            "across 3.9×; if the value stays, about 20 repeats",
        ),
        (standard(), "above(estimate('gc', 'cpu_s'), 8)", "over 200 repeats"),
        ([record("gc")], "above(estimate('gc', 'cpu_s'), 1)", "2 repeats"),
        ([record("gc")], "1 / 0", "ZeroDivisionError"),
        ([record("gc")], "interval([1, 2]).middle", "middle"),
        ([record("gc")], "ok.__self__.study", "unsafe"),
    ],
)
def test_what_the_records_cannot_decide(tmp_path, records, expression, reason):
    with pytest.raises(Undecided, match=reason):
        rules.evaluate(expression, scope_of(tmp_path, records))


def test_a_skipped_trial_is_not_a_measurement(tmp_path):
    scope = scope_of(tmp_path, [record("gc", "skipped", reason="no Python 3.8")])
    with pytest.raises(NotMeasured, match=r"no Python 3\.8"):
        rules.evaluate("not oom('gc')", scope)


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ("oom('loop'", "syntax error"),
        ("ooom('loop')", "Did you mean 'oom'"),
        ("oom('lop')", "Did you mean 'loop'"),
        ("oom(loop)", "in quotes"),
        ("lower('gc', b='fat', name='x')", "Did you mean 'fast'"),
        ("oom('older/loop')", "Did you mean 'old'"),
        ("oom('loop@tpu')", "unknown device"),
        ("value('loop')", "value(case, name): missing"),
        ("value('loop', 'x') | sise", "sise"),
    ],
)
def test_check_names_the_key_and_the_fault(rule, message):
    broken = DEFINITION.replace("""holds = "oom('loop')\"""", f'holds = "{rule}"')
    (fault,) = rules.check(definition(broken))
    assert fault.startswith("claims.loop-leaks.holds: ")
    assert message in fault


def test_check_accepts_a_template_with_names_of_its_own():
    loop = "{% for c in ['loop', 'gc'] %}{% set s = summary(c) %}{{ s }}{% endfor %}"
    assert rules.check(definition(DEFINITION.replace("{{ summary('loop') }}", loop))) == []


def test_checking_rules_imports_no_numeric_library():
    script = "import sys, oombench.analysis.rules; assert not {'numpy', 'scipy'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_the_manuals_examples_run(tmp_path):
    examples = "".join(re.findall(r"```toml\n(.*?)```", MANUAL, re.S))
    text = DEFINITION.partition("[claims.")[0] + examples
    assert rules.check(definition(text)) == []
    run = store(tmp_path / "run", standard(), text)
    first = judge([run])[0]
    assert first.verdict == "holds"
    assert first.evidence in MANUAL
    assert read([run])[0].status == "met"
