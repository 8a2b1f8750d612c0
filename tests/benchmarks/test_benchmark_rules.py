"""The benchmarks' rules on invented records, which show only that a rule can go either way."""

import json
from dataclasses import replace

import pytest

import made_up_runs
from harness import ROOT
from made_up_runs import record
from oombench.analysis.claims import judge
from oombench.formats.record import Growth
from oomkit.sizes import GIB, MIB, format_size


def verdict(folder, benchmark, claim, environment, records, rows=()):
    """`rows`: the table and the values of one row for each record."""
    files = (ROOT / "benchmarks" / benchmark / name for name in ("benchmark.toml", "claims.toml"))
    text = "\n".join(file.read_text() for file in files).replace(f'"{benchmark}"', '"demo"', 1)
    placed = [replace(each, environment=environment) for each in records]
    run = made_up_runs.store(folder / "run", placed, text)
    for each, (table, values) in zip(placed, rows, strict=False):
        event = {"event": "row", "table": table, "values": values}
        (run.path / each.folder / "events.jsonl").write_text(json.dumps(event) + "\n")
    (found,) = (row for row in judge([run]) if (row.id, row.environment) == (claim, environment))
    return found


def growing(case, mebibytes, outcome="ok", **fields):
    return record(case, outcome, growth=Growth(bytes_per_step=mebibytes * MIB), **fields)


@pytest.mark.parametrize(
    ("claim", "case", "table"),
    [
        ("distillation-wins-small", "distil-small", "fixed"),
        ("distillation-wins", "distil-medium", "fixed"),
        ("distillation-wins-small", "retest-small", "fixed"),
        ("distillation-wins", "retest-medium", "fixed"),
        ("distillation-wins-large", "distil-large", "fixed"),
        ("distillation-wins-untuned", "distil-medium", "story"),
    ],
)
@pytest.mark.parametrize(
    ("points", "expected", "words"),
    [
        ([0.4, 0.6, 0.8, 0.6], "holds", "+0.60 points (+0.34 to +0.86)"),
        ([0.2, 0.3, 0.2, 0.3], "fails", "No effect."),
        ([-1.0, -1.2, -0.8, -1.0], "fails", "It is worse."),
        ([-0.5, 1.5, 0.0, 1.0], "inconclusive", "repeats would decide it"),
    ],
)
def test_distillation_wins_loses_or_has_no_effect(
    tmp_path, claim, case, table, points, expected, words
):
    metrics = {"teacher_share": 0.7, "scratch_share": 0.6, "twin_pairs": 4}
    records = [record(case, repeat=seed, metrics=metrics) for seed in range(len(points))]
    rows = [(table, {"gain_share": gain / 100}) for gain in points]
    found = verdict(tmp_path, "tf-distill-sweep", claim, "tf215", records, rows)
    assert found.verdict == expected
    assert words in found.evidence and "over 4 seeds" in found.evidence


@pytest.mark.parametrize(("claim", "size"), [("wins-small", "small"), ("wins", "medium")])
def test_a_retest_alone_decides_and_the_first_experiment_is_named(tmp_path, claim, size):
    metrics = {"teacher_share": 0.7, "scratch_share": 0.6, "twin_pairs": 4}
    cases = f"distil-{size}", f"retest-{size}"
    records = [record(case, repeat=seed, metrics=metrics) for case in cases for seed in range(3)]
    rows = [("fixed", {"gain_share": gain / 100}) for gain in (2.9, 3, 3.1, -0.1, 0, 0.1)]
    found = verdict(tmp_path, "tf-distill-sweep", f"distillation-{claim}", "tf215", records, rows)
    assert found.verdict == "fails"
    assert found.evidence.startswith("No effect.") and "gave +3.00" in found.evidence


@pytest.mark.parametrize(("quiet_lines", "expected"), [(0, "fails"), (9000, "inconclusive")])
def test_the_cost_of_logging_needs_a_control_that_logs_nothing(tmp_path, quiet_lines, expected):
    lines = {"stderr_lines": 9000, "quiet_lines": quiet_lines, "lines_a_step": 3, "lines_a_fit": 29}
    records = [
        record("placement", repeat=n, metrics=lines | {"slowdown": 1 + n / 100}) for n in range(3)
    ]
    found = verdict(tmp_path, "tf-distill-sweep", "placement-log-slows", "tf215", records)
    assert found.verdict == expected


@pytest.mark.parametrize(
    ("roomy", "expected"),
    [
        (growing("loop-roomy", 80, "oom", steps=40), "holds"),
        (growing("loop-roomy", 1, steps=200), "fails"),
        (growing("loop-roomy", 8, steps=200), "inconclusive"),
        (growing("loop-roomy", 1, steps=25), "inconclusive"),
    ],
)
def test_a_sweep_that_ends_early_or_still_growing_decides_nothing(tmp_path, roomy, expected):
    records = [record("loop", "oom"), roomy]
    found = verdict(tmp_path, "tf-distill-sweep", "loop-fills-any-memory", "tf215", records)
    assert found.verdict == expected
    assert ("More points would decide it" in found.evidence) == (expected == "inconclusive")


@pytest.mark.parametrize("case", ["thread", "clear-session", "gc"])
@pytest.mark.parametrize(("left", "expected"), [(6, "holds"), (30, "fails")])
def test_the_remedies_in_one_process_share_a_rule(tmp_path, case, left, expected):
    records = [record("loop", "oom"), growing(case, left, steps=25, leak=left < 10)]
    found = verdict(tmp_path, "tf-distill-sweep", f"{case}-frees", "tf215", records)
    assert found.verdict == expected


@pytest.mark.parametrize(
    ("claim", "environment", "control", "remedy"),
    [
        ("parallel-reads-help", "tf222", "tf-gzip", "tf-gzip-parallel-reads"),
        ("parallel-reads-help-decoding", "tf222", "tf-starved", "tf-parallel-reads"),
        ("preprocess-ahead", "tf222", "tf-starved", "tf-ahead"),
        ("preprocess-ahead", "torch", "torch-starved", "torch-ahead"),
    ],
)
@pytest.mark.parametrize(
    ("wait_share", "remedy_s", "expected"),
    [(0.6, 5, "holds"), (0.6, 10, "fails"), (0.016, 10, "inconclusive")],
)
def test_a_remedy_is_judged_only_where_the_step_waits(
    tmp_path, claim, environment, control, remedy, wait_share, remedy_s, expected
):
    records = [
        record(case, repeat=n, metrics={"train_s": seconds + n / 100, "wait_share": wait_share})
        for case, seconds in ((control, 10), (remedy, remedy_s))
        for n in range(3)
    ]
    assert verdict(tmp_path, "input-pipeline", claim, environment, records).verdict == expected


@pytest.mark.parametrize(
    ("data_bytes", "kept", "outcome", "expected"),
    [
        (2 * GIB, 1, "ok", "holds"),
        (2 * GIB, 10, "ok", "fails"),
        (2 * GIB, 50, "oom", "fails"),
        (GIB // 2, 1, "ok", "inconclusive"),
    ],
)
def test_streaming_is_judged_on_more_data_than_the_limit(
    tmp_path, data_bytes, kept, outcome, expected
):
    metrics = {"data_bytes": data_bytes, "step_bytes": 50 * MIB}
    records = [growing("stream-file", kept, outcome, metrics=metrics), record("stream-resharded")]
    found = verdict(tmp_path, "input-pipeline", "streaming-is-flat", "datasets5", records)
    assert found.verdict == expected


@pytest.mark.parametrize(
    ("new_sizes", "one_size", "expected"),
    [("oom", "ok", "holds"), ("ok", "ok", "fails"), ("oom", "oom", "inconclusive")],
)
def test_onednns_cache_is_blamed_only_if_the_largest_image_fits(
    tmp_path, new_sizes, one_size, expected
):
    records = [record("onednn-unbounded", new_sizes, steps=50), record("onednn-one-size", one_size)]
    found = verdict(tmp_path, "paddle-reader", "onednn-cache-grows", "paddle3", records)
    assert found.verdict == expected


@pytest.mark.parametrize(("held", "expected"), [(200, "holds"), (300, "fails")])
def test_only_a_card_decides_the_limit_on_a_card(tmp_path, held, expected):
    def records(device):
        metrics = {"allocator_limit_bytes": 256 * MIB, "held_bytes": held * MIB}
        limited = record("limited", "oom", device=device, exit_code=1, metrics=metrics)
        return [
            replace(limited, failure=replace(limited.failure, kind="device_oom")),
            record("unlimited", device=device, metrics={"held_bytes": 520 * MIB}),
        ]

    verdicts = [
        verdict(tmp_path / device, "gpu-config", "limit-is-hard", "tf222", records(device)).verdict
        for device in ("cpu", "gpu")
    ]
    assert verdicts == ["not_measured", expected]


@pytest.mark.parametrize(("worst", "expected"), [(7, "holds"), (226, "fails")])
def test_one_run_that_grows_refutes_a_cure_for_fragmentation(tmp_path, worst, expected):
    grown = {"fragments": (88, 90, 91, 92, 93), "one-arena": (6, 6, 6, 7, worst)}
    records = [
        record(case, repeat=n, metrics={"grown_bytes": size * MIB, "kept_bytes": 6000})
        for case, sizes in grown.items()
        for n, size in enumerate(sizes)
    ]
    found = verdict(tmp_path, "torch-memory", "one-arena-helps", "torch", records)
    assert found.verdict == expected
    assert f"{format_size(worst * MIB)} with it" in found.evidence
