"""The HTML page is self-contained, keeps the user's text as text, and overwrites no data."""

import base64
import os
import pickle
import sys
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest

import mmdkit as mk

pytest.importorskip("matplotlib")


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.texts, self.links, self.tag = {}, [], None
        self.feed(Path(path).read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tag = tag
        self.texts.setdefault(tag, [])
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, text):
        if text.strip():
            self.texts[self.tag].append(text)


def test_page_shows_the_null_and_the_drifted_columns(command, frames):
    frames[1].assign(city="Oslo", age=frames[1].age + 30).to_csv("c.csv", index=False)
    assert command.get_json("test", "a.csv", "c.csv", "--report", "r.html")["reject"]
    page = Page("r.html")
    assert "has drifted" in page.texts["h1"][0]
    assert sorted(page.texts["figcaption"]) == ["age", "city"]
    assert {*frames[0], "100% Oslo", f"median {frames[0].age.median():g}"} <= {*page.texts["td"]}
    (image,) = page.links
    assert base64.b64decode(image.removeprefix("data:image/png;base64,"))[1:4] == b"PNG"


def test_every_kind_of_column_can_be_drawn(command, frames):
    frames[0].assign(wait="00:30:00", fixed=1, vector="[0, 0]", ratio=0.5).to_csv(
        "a.csv", index=False
    )
    new = frames[1].assign(wait="02:00:00", fixed=2, born="1990-01-01", amount=None, city=None)
    new.assign(vector="[3, 4]", ratio=np.inf).to_csv("b.csv", index=False)
    command.get_json("test", "a.csv", "b.csv", "--report", "r.html")
    page = Page("r.html")
    assert sorted(page.texts["figcaption"]) == [
        "amount",
        "born",
        "city",
        "fixed",
        "ratio",
        "vector",
        "wait",
    ]
    assert {
        "median 0:30:00",
        "median 1990-01-01",
        "all missing",
        "all infinite",
        "median distance 5",
    } <= {*page.texts["td"]}


@pytest.mark.skipif(sys.platform == "win32", reason="Windows forbids these names")
def test_names_and_values_stay_text(command, frames):
    for path, frame, start in zip(("<u>.csv", "b.csv"), frames, (0, 500), strict=True):
        added = {"<script>": f'"><b>{start}{{{{7*7}}}}', "<i>id": range(start, start + len(frame))}
        frame.assign(**added).to_csv(path, index=False)
    command.get_json("test", "<u>.csv", "b.csv", "--report", "test.html")
    command.get_json(
        "independence", "<u>.csv", "--x", "<script>", "--y", "age", "--report", "pair.html"
    )
    for page in map(Page, ("test.html", "pair.html")):
        assert not {"script", "b", "i", "u"} & page.texts.keys()
        assert {"<script>", "<u>.csv"} <= {*page.texts["td"]}


@pytest.mark.skipif(sys.platform == "win32", reason="links need privileges")
@pytest.mark.parametrize(
    "target", ["data", "./data", "data/", "absent/../data", "soft.html", "hard.html", "b.csv"]
)
def test_data_is_never_overwritten(command, frames, target):
    os.rename("a.csv", "data")
    os.symlink("data", "soft.html")
    os.link("data", "hard.html")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert "names a data file" in command.get_error("test", "data", "data", "--report", target)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.parametrize(
    ("target", "cause"), [("absent/r.html", "not exist"), (".", "is a directory")]
)
def test_invalid_target_is_refused_before_files_are_read(command, target, cause):
    assert cause in command.get_error("test", "no.csv", "no.csv", "--report", target)


def test_library_results_save_reports(command, frames):
    mk.DriftDetector(frames[0], rng=0).save("detector")
    result = mk.DriftDetector.load("detector").test(frames[1].assign(age=frames[1].age + 30))
    result.save_report(Path("drift.html"))
    assert Page("drift.html").texts["figcaption"] == ["age"]
    assert f"median {frames[0].age.median():g}" in Page("drift.html").texts["td"]
    pickle.loads(pickle.dumps(result)).save_report("pickled.html")
    assert {*frames[0]} <= {*Page("pickled.html").texts["td"]}

    x, y = np.random.default_rng(0).normal(size=(2, 50, 2))
    mk.mmd_test(x, y + 2, method="linear", rng=0).save_report("mmd.html")
    assert Page("mmd.html").texts["h1"] == ["MMD test: the samples differ"]
    with pytest.warns(mk.exceptions.InconclusiveWarning):
        mk.mmd_test(x[:3], y[:3], rng=0).save_report("small.html")
    assert "inconclusive" in Page("small.html").texts["h1"][0]
