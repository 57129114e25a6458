"""The documentation's examples run, its links resolve, and it covers the public names."""

import doctest
import importlib
import re
import runpy
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

import mmdkit as mk

ROOT = Path(__file__).parent.parent
PAGES = sorted([*ROOT.glob("*.md"), *(ROOT / "docs").rglob("*.md")])
PACKAGE_DIRECTORY = Path(mk.__file__).parent
DOCTEST_COUNTS = {
    ".".join(path.relative_to(PACKAGE_DIRECTORY.parent).with_suffix("").parts): count
    for path in sorted(PACKAGE_DIRECTORY.rglob("*.py"))
    if (count := len(re.findall(r"^ *>>> ", path.read_text(), re.MULTILINE)))
}


def extract_examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def get_page_id(page):
    return page.relative_to(ROOT).as_posix()


def find_undocumented_names(names, text):
    """Return the names that occur in no inline code span as a whole identifier."""
    prose = re.sub(r"^```.*?^```", "", text, flags=re.DOTALL | re.MULTILINE)
    identifiers = re.findall(r"\w+", " ".join(re.findall(r"`([^`]+)`", prose)))
    return [name for name in names if name not in identifiers]


@pytest.fixture
def isolate_example(tmp_path, monkeypatch):
    """Keep the files and figures that an example creates out of the checkout and other tests."""
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    yield
    plt.close("all")


@pytest.mark.usefixtures("isolate_example")
@pytest.mark.parametrize("page", list(filter(extract_examples, PAGES)), ids=get_page_id)
def test_examples_run(page):
    namespace = {"__name__": "__main__"}
    for example in extract_examples(page):
        if "torch" in example:
            pytest.importorskip("torch")
        if "causallearn" in example:
            pytest.importorskip("causallearn")
        exec(compile(example, page.name, "exec"), namespace)


@pytest.mark.usefixtures("isolate_example")
@pytest.mark.parametrize(("module_name", "expected_count"), DOCTEST_COUNTS.items())
def test_every_doctest_runs_and_passes(module_name, expected_count):
    if module_name.startswith("mmdkit.torch"):
        pytest.importorskip("torch")
    if module_name == "mmdkit.causal_learn":
        pytest.importorskip("causallearn")
    results = doctest.testmod(importlib.import_module(module_name.removesuffix(".__init__")))
    assert (results.failed, results.skipped, results.attempted) == (0, 0, expected_count)


@pytest.mark.parametrize("page", PAGES, ids=get_page_id)
def test_links_resolve(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize(
    ("module_name", "page_name"),
    [
        ("mmdkit", "api.md"),
        ("mmdkit.exceptions", "api.md"),
        ("mmdkit.bounds", "bounds.md"),
        ("mmdkit.sklearn", "many-tests.md"),
        ("mmdkit.torch", "learning.md"),
    ],
)
def test_every_public_name_is_documented(module_name, page_name):
    if module_name == "mmdkit.torch":
        pytest.importorskip("torch")
    names = importlib.import_module(module_name).__all__
    assert find_undocumented_names(names, (ROOT / "docs" / page_name).read_text()) == []


def test_a_longer_name_does_not_document_its_prefix():
    assert find_undocumented_names(["hsic", "hsic_test"], "hsic: `hsic_test(x, y)`") == ["hsic"]


def test_cited_benchmarks_exist():
    text = " ".join(page.read_text() for page in PAGES)
    arguments = " ".join(re.findall(r"bench/run\.py((?: [a-z][\w.]*)+)", text)).split()
    assert arguments
    for argument in arguments:
        suite_name, _, case_name = argument.partition(".")
        source = (ROOT / "bench" / "suites" / f"{suite_name}.py").read_text()
        assert not case_name or f"def benchmark_{case_name}(" in source, argument


def test_quick_start():
    script = runpy.run_path(str(ROOT / "docs" / "examples" / "quick_start.py"))
    assert 0 < script["false_alarms"] < 12
