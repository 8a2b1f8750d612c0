"""A prediction stands beside its measurement, and decides nothing."""

import json

import pytest

from made_up_runs import DEFINITION, record, store
from oombench import catalog
from oombench.analysis.claims import judge
from oombench.errors import UserError
from oombench.formats.run import load_run
from oombench.report import write_report
from oombench.running import plan
from oomkit.sizes import MIB

PREDICTING = DEFINITION.replace(
    "[profiles]",
    'guess = { summary = "Dry runs", predicts = { tensors_bytes = ["loop", "gc"] } }\n[profiles]',
) + (
    """
[[charts]]
kind = "table"
title = "Peaks"
cases = ["loop", "gc"]
columns = ["tensors_bytes"]

[[charts]]
kind = "bars"
title = "Peaks"
cases = ["loop", "gc"]
y = "tensors_bytes"

[claims.by-prediction]
text = "the loop is large"
environments = ["old"]
holds = "column('guess', 'predicted', 'tensors_bytes')[0] > 0"
evidence = "none"
"""
)


@pytest.fixture
def run(tmp_path):
    measured = [record(case, metrics={"tensors_bytes": 300 * MIB}) for case in ("loop", "gc")]
    predictor = record("guess")
    store(tmp_path / "run", [*measured, predictor], PREDICTING)
    rows = [
        {"case": "loop", "card": "T4", "tensors_bytes": 321 * MIB},
        {"case": "gc", "card": "T4", "no_prediction": "a kernel is not modelled"},
    ]
    events = (json.dumps({"event": "row", "table": "predicted", "values": row}) for row in rows)
    (tmp_path / "run" / predictor.folder / "events.jsonl").write_text("\n".join(events) + "\n")
    return load_run(tmp_path / "run")


def test_it_is_shown_beside_its_measurement_and_called_a_prediction(run, tmp_path):
    write_report([run], tmp_path / "out")
    text = (tmp_path / "out/report.md").read_text()
    assert "| `loop` | 300 MiB (predicted 321 MiB) |\n| `gc` | 300 MiB |" in text
    assert "predicted by `fit` for the T4" in text
    assert "no prediction for `gc`: a kernel is not modelled" in text
    assert "predicted by fit for the T4" in (tmp_path / "out/charts/demo-4-bars-1.svg").read_text()
    assert str(321 * MIB) not in (tmp_path / "out/trials.csv").read_text()


def test_no_rule_can_read_it(run):
    (judged,) = (row for row in judge([run]) if row.id == "by-prediction")
    assert judged.verdict == "inconclusive" and "a prediction decides nothing" in judged.evidence


def benchmark_of(text, folder):
    (folder / "src").mkdir()
    (folder / "src/demo.py").touch()
    (folder / "benchmark.toml").write_text(text)
    return catalog.load(folder)


def test_a_case_is_predicted_with_the_parameters_of_its_own_trial(tmp_path):
    text = PREDICTING.replace("repeat = 3,", "overrides.gc.params = { width = 8 },")
    text = text.replace('role = "fault"', 'role = "fault", environments = ["old"]')
    trials = plan.plan([benchmark_of(text, tmp_path)], plan.Request("standard"))
    old, new = (trial.params["predicts"] for trial in trials if trial.case == "guess")
    assert {name: case["params"] for name, case in old.items()} == {"loop": {}, "gc": {"width": 8}}
    assert list(new) == ["gc"] and new["gc"]["command"][-1] == "demo:gc"


@pytest.mark.parametrize(
    ("beside", "predicted"), [([], ["loop", "gc"]), (["fast"], ["loop", "gc"]), (["gc"], ["gc"])]
)
def test_chosen_without_its_cases_it_predicts_them_all(tmp_path, beside, predicted):
    request = plan.Request("standard", cases=["guess", *beside], environments=["old"])
    trials = plan.plan([benchmark_of(PREDICTING, tmp_path)], request)
    assert [list(t.params["predicts"]) for t in trials if t.case == "guess"] == [predicted]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('["loop", "gc"] }', '["lop"] }', "cases.guess.predicts.tensors_bytes: .*'lop'"),
        ('summary = "Dry runs",', 'summary = "", run = "demo:guess",', "give either"),
        ('columns = ["tensors_bytes"]', "headline = true", "charts.2.headline: give it to a chart"),
    ],
)
def test_a_definition_that_makes_no_sense_is_refused(tmp_path, old, new, message):
    with pytest.raises(UserError, match=message):
        benchmark_of(PREDICTING.replace(old, new), tmp_path)
