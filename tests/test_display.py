"""Results render in notebooks, charts and reports, and the user's text stays text in each."""

import io
from html.parser import HTMLParser
from xml.etree import ElementTree

import matplotlib as mpl
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import mmdkit as mk
from mmdkit._report import page as report_page

# Markup, a template expression and invalid mathtext, short enough not to be truncated.
COLUMN, CATEGORY, PERIOD = '<i>"{{7}}$_^$', "<b>&amp;$_^$", "<u>$_^$"


class Page(HTMLParser):
    def __init__(self, markup):
        super().__init__()
        self.tags, self.attributes, self.texts = [], [], []
        self.feed(markup)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes += attributes

    def handle_data(self, text):
        self.texts.append(text)


def draw_plot(plot):
    """Return the axes, and the texts in their SVG."""
    figure, image = Figure(), io.BytesIO()
    axes = plot(figure.add_subplot())
    with mpl.rc_context({"svg.fonttype": "none"}):
        figure.savefig(image, format="svg")
    return axes, " ".join(ElementTree.fromstring(image.getvalue()).itertext())


def generate_table(labels, seed):
    rng, row_count = np.random.default_rng(seed), 40 * len(labels)
    return pd.DataFrame(
        {
            PERIOD: np.repeat(labels, 40),
            COLUMN: rng.normal(size=row_count),
            "shop": rng.choice([CATEGORY, "b"], row_count),
        }
    )


def create_history(labels, shifted_indices=(2,)):
    """The first 39 labels are the reference, and the others are tested."""
    detector = mk.DriftDetector(generate_table(labels[:39], 0), period=PERIOD, rng=0)
    table = generate_table(labels[39:], 1)
    is_shifted = np.isin(np.arange(len(table)) // 40, shifted_indices) & (table.shop == CATEGORY)
    table[COLUMN] += 30 * is_shifted
    return detector.test_periods(table)


@pytest.fixture(scope="module")
def history():
    return create_history([f"{PERIOD}{index:02}" for index in range(44)])


def test_notebook_views_keep_text_as_text(history):
    result, table = history.results[2], generate_table(range(3), 0)
    labels = table.pop("shop")
    for view, expected_texts in (
        (history, [f"{PERIOD}41", f"{PERIOD}: ", COLUMN]),
        (result, [COLUMN, CATEGORY, result.verdict]),
        (result.rank_segments(by="shop"), [CATEGORY, f"{COLUMN}: median"]),
        (mk.screen_features(table, table[COLUMN], rng=0), [COLUMN]),
        (mk.compute_mmd_matrix(table, labels), [CATEGORY]),
        (mk.mmd_test(range(9), range(20, 29), rng=0), ["the samples differ (p = "]),
    ):
        page = Page(view._repr_html_())
        assert {*page.tags} <= {"div", "table", "thead", "tbody", "tr", "th", "td"}
        assert all(text in " ".join(page.texts) for text in expected_texts)
        assert "mathjax_ignore" in page.attributes[0][1]
        # A fixed text color would be unreadable on a light or a dark theme.
        styles = [value for name, value in page.attributes if name == "style"]
        assert not any("color:" in style.replace("color:inherit", "") for style in styles)


def test_unprintable_and_long_names_do_not_break_a_table():
    name = "a\nb\x1b[2J\ud800" + "c" * 500
    result = mk.run_mmd_tests({name: (range(9), range(20, 29))}, rng=0)
    for text in (repr(result), result._repr_html_()):
        assert r"a\nb\x1b[2J\ud800ccc" in text and "c" * 100 not in text


def test_plots_keep_text_as_text(history):
    for plot, expected_texts in (
        (history.plot, [f"{PERIOD}39", COLUMN]),
        (history.plot_columns, [f"{PERIOD}39", COLUMN]),
        (history.results[2].rank_segments(by="shop").plot, [CATEGORY, COLUMN]),
        (history.results[2].rank_segments(by=COLUMN).plot, [f"Segments by {COLUMN}"]),
    ):
        _, texts = draw_plot(plot)
        assert all(text in texts for text in expected_texts)


@pytest.mark.parametrize(
    "labels",
    [np.arange(60) ** 2, pd.bdate_range("2024-01-01", periods=60).to_numpy()],
    ids=["integers", "weekdays"],
)
def test_history_plots_mark_alarms_and_keep_normal_periods_visible(labels):
    history = create_history(labels)
    axes, _ = draw_plot(history.plot)
    lines = {line.get_label(): line for line in axes.lines}
    assert lines["alarm"].get_ydata().tolist() == history.score[history.reject].tolist()
    assert history.score.max() > 5 * history.score_threshold[0]
    _, height = (axes.transScale + axes.transLimits).transform(lines["threshold"].get_xydata()[0])
    assert 0.25 < height < 0.6
    column_axes, _ = draw_plot(history.plot_columns)
    assert len(column_axes.lines[0].get_xdata()) == history.column_drifted.sum() > 0
    assert {*column_axes.lines[0].get_xdata()} <= {*lines["alarm"].get_xdata()}


def test_history_report_is_self_contained_and_explains_each_alarm(history, tmp_path):
    history.save_report(tmp_path / "report.html")
    page = Page((tmp_path / "report.html").read_text("utf-8"))
    assert not {"script", "link", "b", "i", "u"} & {*page.tags}
    links = [value for name, value in page.attributes if name in ("src", "href")]
    assert links[0].startswith("data:image/png;")
    assert links[1:] == [f"#{value}" for name, value in page.attributes if name == "id"]
    assert page.tags.count("details") == len(links[1:]) == history.reject.sum() > 0
    top_value = history.results[2].get_top_rows_frame(1)[COLUMN].item()
    assert {f"{PERIOD}41", COLUMN, CATEGORY, f"{top_value:.6g}"} <= {*page.texts}


def test_history_report_has_a_bounded_size(tmp_path, monkeypatch):
    monkeypatch.setattr(report_page, "MAX_LISTED_ALARMS", 4)
    monkeypatch.setattr(report_page, "MAX_EXPLAINED_ALARMS", 2)
    create_history(range(45), range(6)).save_report(tmp_path / "report.html")
    page = Page((tmp_path / "report.html").read_text("utf-8"))
    assert page.tags.count("details") == 2
    assert "The 4 with the highest scores, of 6." in page.texts
