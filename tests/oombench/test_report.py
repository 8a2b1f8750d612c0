import csv
import gzip
import json
import re
from dataclasses import replace
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from made_up_runs import DEFINITION, EVERY_CHART, record, repeats, standard, store
from oombench.errors import UserError
from oombench.formats.manifest import Gpu
from oombench.formats.record import FailureRecord, ProcessSummary
from oombench.report import markdown, write_report
from oombench.report.blocks import Code, Mono, Pane, Paragraph, Table
from oombench.report.charts import style, timelines
from oomkit.sizes import MIB

AWKWARD = (
    "=1+1 <img src=x onerror=alert(1)> | **bold** [a](b) `tick` $x$ 日本語 \x1b[31m\x00\n# top"
)
GITHUB = MarkdownIt("commonmark").enable(["table", "strikethrough"])


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(source)
        self.close()

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data

    def values(self, attribute):
        return [attributes[attribute] for _, attributes in self.tags if attribute in attributes]


def pages(out):
    rendered = GITHUB.render((out / "report.md").read_text())
    site = [out / "report.html", *sorted(out.glob("report-*.html"))]
    return [Page("".join(path.read_text() for path in site)), Page(rendered)]


def assert_links_hold(out, *paths):
    for path in paths:
        for link in set(Page(path.read_text()).values("href")) - {"data:,"}:
            name, _, target = link.partition("#")
            page = Page((out / (name or path.name)).read_text())
            assert "Memory in training" in page.text and (not target or target in page.values("id"))


def words_in(chart):
    return [node.text for node in ElementTree.parse(chart).iter("{http://www.w3.org/2000/svg}text")]


def contents(folder):
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return store(tmp_path_factory.mktemp("report") / "run", standard(), DEFINITION + EVERY_CHART)


@pytest.fixture(scope="module")
def out(run):
    return write_report([run], run.path.parent / "out").parent


def test_the_answer_comes_first_and_provenance_last(out):
    order = [
        *("Each fault beside its cure", "A plain loop. OOM at step 5", "What matters most"),
        *("GPU against CPU", "oombench run demo --profile standard"),
        *("All the advice", "Collect garbage after each point.", "OOM at step 5, +250 MiB a step"),
        *("fails “A thread for each point frees the memory.", "depends", "0.25×"),
        *("A sweep calls fit in a loop", "def loop():", "def gc():", "Memory over the sweep"),
        *("Verdicts", "Outcomes, peaks and times"),
    ]
    for page in pages(out):
        assert re.search(".*".join(map(re.escape, order)), page.text, re.S)
    for name in ("report.html", "report.md"):
        assert "Some CPU" in (out / name).read_text().partition("Provenance")[2]
    assert "def loop" not in Page((out / "report.html").read_text()).text


def test_the_first_screen_has_the_marked_claims_and_only_faults_that_failed(run, tmp_path):
    marked = DEFINITION.replace('if_fails = "Use a', 'headline = true\nif_fails = "Use a')
    write_report([run], tmp_path)
    write_report(
        [store(tmp_path / "run", [record("loop"), record("gc"), record("thread", "oom")], marked)],
        tmp_path,
    )
    assert not (tmp_path / "charts/demo-glance.svg").exists()
    for page in pages(tmp_path):
        first = page.text.partition("What matters most")[2].partition("GPU against CPU")[0]
        assert "Use a process." in first and "grows until OOM" not in first


def test_a_cross_below_the_limit_is_explained(tmp_path):
    refused = FailureRecord("host_oom", step=5, time_s=4.0, proof="allocator")
    records = [record("loop", "oom", failure=refused), record("gc")]
    write_report([store(tmp_path / "run", records, DEFINITION)], tmp_path)
    assert all("OOM at step 5, when the allocator refused" in p.text for p in pages(tmp_path))


HEADLINES = """
[[charts]]
kind = "steps"
title = "What each step takes"
cases = ["loop", "gc"]
columns = ["loss"]
labels = { loss = "held" }
limit = "cap"
headline = true

[[charts]]
kind = "bars"
title = "A thread is no cure"
cases = ["fast", "loop", "thread"]
y = "cpu_s"
headline = true
"""


@pytest.mark.parametrize(("proof", "axis"), [("allocator", "held"), ("kernel", "time (s)")])
def test_a_fault_that_the_timeline_hides_is_pictured_by_its_own_chart(tmp_path, proof, axis):
    died = FailureRecord("host_oom", step=5, time_s=4.0, proof=proof)
    records = [record("loop", "oom", failure=died, params={"cap": "64MiB"}), record("gc")]
    write_report([store(tmp_path / "run", records, DEFINITION + HEADLINES)], tmp_path)
    assert axis in words_in(tmp_path / "charts/demo-glance.svg")
    assert "cap 64 MiB" in words_in(tmp_path / "charts/demo-3-steps-1.svg")


def test_each_further_fault_gets_a_picture_and_its_code(tmp_path):
    code = {"loop": "def loop(): ...", "thread": "def thread(): ..."}
    run = store(tmp_path / "run", standard(), DEFINITION + HEADLINES)
    run.manifest.benchmarks["demo"].code = code
    write_report([run], tmp_path)
    assert {"loop", "thread"} == {"loop", "thread", "fast"} & set(
        words_in(tmp_path / "charts/demo-glance-1.svg")
    )
    assert "A thread is no cure" in Page((tmp_path / "report.html").read_text()).text
    page = Page((tmp_path / "report-of-demo.html").read_text()).text
    assert "def thread" in page.partition("A thread is no cure")[2]


def test_a_verdict_is_bold_only_once(out):
    assert "**holds**" in (text := (out / "report.md").read_text()) and "****" not in text


def test_the_picker_hides_the_panels_of_other_frameworks(tmp_path):
    text = DEFINITION.replace("Framework 1", "TensorFlow 2").replace("Framework 2", "PyTorch 2")
    write_report([store(tmp_path / "run", standard(), text + EVERY_CHART)], tmp_path)
    about = {
        image["alt"].rpartition(", ")[2]: image.get("data-about")
        for tag, image in pages(tmp_path)[0].tags
        if tag == "img" and image["alt"].startswith("Memory over the sweep")
    }
    assert about == {"TensorFlow 2": "TensorFlow", "PyTorch 2": "PyTorch"}


def test_every_link_has_its_target_and_nothing_needs_a_network(out):
    html, md = pages(out)
    assert "#demo-claim-thread-frees" in md.values("href")
    assert {link.removeprefix("#") for link in md.values("href")} <= set(md.values("id"))
    assert "report-of-demo.html#demo-claim-thread-frees" in html.values("href")
    assert_links_hold(out, *out.glob("*.html"))
    assert all(source.startswith("data:image/svg") for source in html.values("src"))
    assert sorted(md.values("src")) == sorted(
        f"charts/{p.name}" for p in (out / "charts").iterdir()
    )


def test_the_pages_find_each_other_beside_the_users_files_and_none_goes_stale(run, tmp_path):
    mine = [tmp_path / "report.html", tmp_path / "report-of-demo.html"]
    for path in mine:
        path.write_text("mine")
    write_report([run], tmp_path)
    ours = set(tmp_path.glob("*.html")) - set(mine)
    assert len(ours) == 4
    assert_links_hold(tmp_path, *ours)
    front = write_report([store(tmp_path / "run", [record("job")], None)], tmp_path)
    assert set(tmp_path.glob("*.html")) == {front, *mine}
    assert [path.read_text() for path in mine] == ["mine"] * 2


def test_the_line_that_cures_is_marked(out):
    marked = re.findall(
        '<span class="line differs">(.*)', (out / "report-of-demo.html").read_text()
    )
    assert [Page(line).text.strip() for line in marked] == ["collect()"]


def test_a_function_that_fault_and_cure_both_call_is_shown_once(tmp_path):
    run = store(tmp_path / "run", [record("loop", "oom"), record("gc")])
    code = run.manifest.benchmarks["demo"].code
    code["loop"] += "\n\ndef of_both():\n    pass"
    code["gc"] += "\n\ndef of_both():\n    pass\n\ndef of_the_cure():\n    pass"
    write_report([run], tmp_path / "out")
    own, _, shared = (tmp_path / "out/report-of-demo.html").read_text().partition("What both call")
    assert "of_the_cure" in own and "of_both" not in own and shared.count("of_both") == 1


def test_remedy_by_version(out):
    text = (out / "report.md").read_text()
    assert "| Case | Framework 1 | Framework 2 |" in text
    assert "| `thread` | **oom**<br>growth a step: +250 MiB<br>died at step 5 | *not meas" in text


@pytest.mark.parametrize(
    ("chart", "expected"),
    [
        ("1-memory-1", ["time (s)", "host memory (MiB)", "limit 1.00 GiB", "loop: OOM at step 5"]),
        ("3-steps-2", ["step", "loss", "fast"]),
        ("4-bars-1", ["peak host memory (MiB)", "1.00 GiB OOM", "600 MiB"]),
        ("5-scatter-1", ["CPU time (s)", "peak host memory (MiB)", "loop: OOM"]),
        ("6-lines-1", ["temperature", "gain share (%)", "alpha 0.2"]),
        ("7-heatmap-1", ["alpha", "gain share (%)", "+2.1", "± 0.25"]),
    ],
)
def test_each_kind_of_chart_shows_its_units_and_figures(out, chart, expected):
    assert set(expected) <= {words.strip() for words in words_in(out / f"charts/demo-{chart}.svg")}


def test_a_case_has_one_colour_throughout(run, out):
    looks = style.case_looks(run.definitions["demo"])
    assert len({look.colour for look in looks.values()}) == len(looks)
    for chart in ("1-memory-1", "3-steps-1", "4-bars-1", "5-scatter-1"):
        svg = (out / f"charts/demo-{chart}.svg").read_text()
        assert looks["thread"].colour in svg
        assert (looks["fast"].colour in svg) == (chart != "1-memory-1")


def test_thinning_a_long_timeline_keeps_its_spike():
    points = [(float(tick), 9.0 if tick == 4321 else 1.0 + tick % 3) for tick in range(8000)]
    kept = timelines.thinned(points)
    assert len(kept) < 500
    assert {(4321, 9), points[-1]} <= set(kept)


def test_the_command_rebuilds_the_same_bytes(run, out, tmp_path, oombench):
    result = oombench("report", run.path, run.path, "--out", tmp_path / "ein Bericht ü")
    assert result.stdout.strip() == str(tmp_path / "ein Bericht ü" / "report.html")
    assert contents(tmp_path / "ein Bericht ü") == contents(out)


def test_a_partial_run_folds_the_rest_away_and_leaves_no_stale_chart(run, out, tmp_path):
    (tmp_path / "charts").mkdir()
    for name in ("report.md", "charts/demo-glance.svg", "charts/demo-7-heatmap-1.svg"):
        (tmp_path / name).write_bytes((out / name).read_bytes())
    (tmp_path / "charts/mine.svg").write_text("mine")
    write_report([store(tmp_path / "run", [record("loop", "oom"), record("gc")])], tmp_path)
    kept = {"mine.svg", "demo-glance.svg", "demo-1-memory-1.svg"}
    assert {p.name for p in (tmp_path / "charts").iterdir()} == kept
    unfolded = re.sub(
        "<details>.*?</details>", "", (tmp_path / "report.md").read_text(), flags=re.S
    )
    assert "Collect garbage" in unfolded
    assert "thread for each point" not in unfolded
    assert len(json.loads((tmp_path / "claims.json").read_text())) == 6


def test_a_merged_report_pairs_gpu_and_cpu_and_names_the_hardware(tmp_path):
    def trials(device, train_s, **fields):
        made = repeats("fast", "train_s", train_s, environment="new", device=device, **fields)
        return [replace(trial, metrics={**trial.metrics, "warmup_s": 7}) for trial in made]

    laptop = store(tmp_path / "a", trials("cpu", [20, 20.2, 19.8]))
    on_gpu = trials("gpu", [2, 2.02, 1.98], peak_device_bytes=640 * MIB)
    server = store(tmp_path / "b", on_gpu, machine={"gpus": [Gpu("Some Card")]})
    write_report([laptop, server], tmp_path)
    section = (tmp_path / "report.md").read_text().partition("## GPU against CPU")[2]
    for expected in ("10× (9.78 to 10.2)", "warm-up: 7 s", "640 MiB", "8 GiB, Some Card"):
        assert expected in section
    assert "not measured" not in section


def test_a_watched_job_gets_its_diagnosis_and_charts(tmp_path):
    job = record("job", "oom", processes=[ProcessSummary(7, AWKWARD, peak_bytes=900 * MIB)])
    run = store(tmp_path / "run", [job], None, diagnosis=["Leak: yes, +250 MiB a step"])
    write_report([run], tmp_path)
    for page in pages(tmp_path):
        assert "yes, +250 MiB a step" in page.text
        assert "900 MiB" in page.text
        assert "All the advice" not in page.text
        assert page.values("alt") == [
            "Host memory over time",
            "Host memory after each step",
            "Threads",
        ]


def test_log_text_and_names_stay_text(tmp_path):
    failure = FailureRecord("host_oom", line=AWKWARD)
    records = [
        record("loop", "oom", failure=failure, metrics={"note": AWKWARD, AWKWARD: 1}),
        record("gc", "skipped", reason=AWKWARD),
    ]
    text = DEFINITION.replace('"Framework 1"', json.dumps(AWKWARD))
    text = text.replace("{{ summary('loop') }}", "{{ value('loop', 'note') }}")
    write_report([store(tmp_path / "run", records, text, machine={"cpu": AWKWARD})], tmp_path)
    for page in pages(tmp_path):
        assert page.text.count("<img src=x onerror=alert(1)> | **bold** [a](b)") >= 5
        assert not page.values("onerror")
        assert "b" not in page.values("href")
        tags = [tag for tag, _ in page.tags]
        assert tags.count("h1") == max(1, tags.count("html"))
        assert not re.search("[\x00\x1b]", page.text)
    assert any("<img src=x" in words for words in words_in(tmp_path / "charts/demo-1-memory-1.svg"))
    with (tmp_path / "trials.csv").open(newline="") as file:
        header, *rows = csv.reader(file)
    assert len(rows) == 2
    assert not any(cell.startswith("=") for row in (header, *rows) for cell in row)
    assert rows[0][header.index("failure_line")].startswith("'=1+1 <img")
    assert rows[0][header.index("peak_host_bytes")] == str(2**30)


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.text("ab1 \n\\`*_[]()<>&;|~#!.-+=:/", min_size=1, max_size=12).filter(str.strip))
@example("1. a")
@example("a\\|b")
def test_markdown_shows_any_text_as_it_is(text):
    blocks = [Paragraph(text), Table(["h"], [[text], [Mono(text)]]), Code([Pane(text)])]
    page = Page(GITHUB.render(markdown.render("t", blocks)))
    assert page.text.split() == ["t", *text.split(), "h", *text.split() * 3]
    assert " ".join(tag for tag, _ in page.tags) == (
        "h1 p table thead tr th tbody tr td tr td code pre code"
    )


def test_odd_values_cost_a_chart_but_not_the_report(tmp_path):
    run = store(tmp_path / "run", [record("fast", peak_host_bytes=0)], DEFINITION + EVERY_CHART)
    odd = [{"alpha": [1], "temperature": "hot", "gain_share": 1}, {"gain_share": "none"}, {}]
    events = [json.dumps({"event": "row", "table": "grid", "values": row}) for row in odd]
    (run.path / run.records[0].folder / "events.jsonl").write_text("\n".join(events))
    (run.path / run.records[0].folder / "timeline.csv").unlink()
    write_report([run], tmp_path)
    assert not list((tmp_path / "charts").glob("*-memory-*"))
    assert "hot" in words_in(tmp_path / "charts/demo-6-lines-1.svg")


def test_a_folder_that_cannot_be_written_is_named(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(UserError, match="--out"):
        write_report([store(tmp_path / "run", [])], tmp_path / "file")


def test_a_packed_timeline_that_was_cut_short_is_named(tmp_path):
    run = store(tmp_path / "run", [record("loop", "oom"), record("gc")], DEFINITION)
    plain = run.path / run.records[0].folder / "timeline.csv"
    plain.with_name("timeline.csv.gz").write_bytes(gzip.compress(plain.read_bytes())[:-12])
    plain.unlink()
    with pytest.raises(UserError, match=r"timeline\.csv\.gz is damaged"):
        write_report([run], tmp_path / "out")
