"""The manual against the product, and the README against the published records."""

import json
import re
import shlex

import pytest
from PIL import Image

from harness import ROOT
from oombench import catalog
from oombench.analysis.claims import judge
from oombench.formats.run import load_run

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("*/*/README.md")])
PAGES += [ROOT / "results/README.md"]
PAGES = [page for page in PAGES if not page.relative_to(ROOT).parts[0].startswith(".")]
STANDARD = ROOT / "results" / "standard"
README = (ROOT / "README.md").read_text()


def prose(page):
    return re.sub(r"(?ms)^```.*?^```", "", page.read_text())


def commands(page, program):
    blocks = re.findall(
        r"(?ms)^```(?:sh)?\n(.*?)^```",
        re.sub(r"(?ms)^```(python|toml).*?^```", "", page.read_text()),
    )
    lines = "".join(blocks).replace("\\\n", " ").splitlines()
    return [
        shlex.split(line.removeprefix(program), comments=True)
        for line in lines
        if line.startswith(program)
    ]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        # The site's build writes the reference's headings, and checks the links to them.
        if anchor and target.parent.name != "reference":
            headings = re.findall(r"(?m)^#+ (.*)", prose(target))
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_manual_is_short():
    written = [*ROOT.glob("docs/**/*.md"), ROOT / "README.md", ROOT / "CONTRIBUTING.md"]
    assert sum(len(page.read_text().split()) for page in written) < 16_000
    assert len(README.split()) < 900


def test_every_run_in_the_manual_makes_a_plan(oombench, tmp_path):
    found = [words for page in PAGES for words in commands(page, "oombench run ")]
    assert len(found) > 10
    Image.new("RGB", (8, 8)).save(tmp_path / "a.png")
    own = tmp_path / "images and pairs.csv"
    own.write_text("path,label,question,answer\n" + "a.png,cat,What is it?,A cat.\n" * 2)
    for words in found:
        if words[0].startswith("-") or words[0] in catalog.discover():
            # The reader's own data stands in the manual under a made-up name.
            own_data = [
                own if before == "--data" else word
                for before, word in zip(["", *words], words, strict=False)
            ]
            planned = oombench("run", *own_data, "--dry-run", cwd=tmp_path).stdout
            assert re.search(r"\n[1-9][\d,]* trials?\n$", planned)


def test_every_nox_session_in_the_manual_exists():
    named = {
        name
        for page in PAGES
        for name in re.findall(r"nox(?:file\.py)? -s ([\w-]+)", page.read_text())
    }
    defined = re.findall(
        r"(?m)^def (\w+)\(session: nox.Session\)", (ROOT / "noxfile.py").read_text()
    )
    assert {"quick", "tests"} <= named <= {name.replace("_", "-") for name in defined}


def test_the_example_that_reads_records(doc_example, monkeypatch, capsys):
    monkeypatch.chdir(ROOT)
    exec(doc_example("docs/result-format.md"), {})
    assert "paddle-reader" in capsys.readouterr().out


def test_published_verdicts_follow_from_the_published_records():
    """This is also the test that results of schema 1 go on opening."""
    stored = json.loads((STANDARD / "claims.json").read_text())
    judged = [row.to_json() for row in judge([load_run(STANDARD)])]
    assert sorted(judged, key=json.dumps) == sorted(stored, key=json.dumps)
    assert stored and all(row["evidence"] for row in stored)
    assert {row["verdict"] for row in stored if row["device"] == "gpu"} == {"not_measured"}


def test_results_are_small_and_name_no_folder_of_a_machine():
    files = [path for path in (ROOT / "results").rglob("*") if path.is_file()]
    assert sum(path.stat().st_size for path in files) <= 10 * 2**20
    for path in files:
        if path.suffix != ".gz":
            assert not re.search(r"(?<![\w.…])/(home|root|tmp|work)/", path.read_text()), path


# For each of the README's findings, in order: the claims behind it, with their verdicts.
FINDINGS = [
    {("loop-leaks", "tf215"): "holds", ("loop-leaks", "tf222"): "fails"},
    {
        ("clear-session-frees", "tf215"): "fails",
        ("thread-frees", "tf215"): "fails",
        ("process-frees", "tf215"): "holds",
    },
    {("del-prevents", "torch"): "fails", ("long-batch-ooms", "torch"): "holds"},
    {("kept-loss-leaks", "torch"): "holds"},
    {
        ("checkpointing-saves", "torch-long"): "holds",
        ("checkpointing-saves", "torch-short"): "fails",
    },
    {("lora-saves", "torch-long"): "fails"},
    {("evaluation-gathers", "torch"): "holds"},
    {("fixed-upstream", "paddle3"): "fails", ("drain-stops", "paddle3"): "holds"},
    {("logits-dominate", "torch-large"): "holds"},
    {("kbit-upcast-costs", "torch-large"): "holds"},
    {("streaming-is-flat", "datasets5"): "fails", ("reshard-cures", "datasets5"): "holds"},
    {
        ("distillation-wins-small", "tf215"): "fails",
        ("distillation-wins", "tf215"): "holds",
        ("distillation-wins-large", "tf215"): "holds",
        ("distillation-wins-untuned", "tf215"): "fails",
    },
]


def test_the_readmes_findings_are_the_published_ones():
    claims = {(row.id, row.environment): row for row in judge([load_run(STANDARD)])}
    findings = README.partition("## Findings")[2].partition("\n## ")[0]
    for words, verdicts in zip(findings.split("\n- ")[1:], FINDINGS, strict=True):
        assert {key: claims[key].verdict for key in verdicts} == verdicts
        evidence = " ".join(claims[key].evidence for key in verdicts)
        for figure in re.findall(r"[\d.]+ ?(?:[KMG]iB|%|points)|step \d+", " ".join(words.split())):
            assert figure in evidence
