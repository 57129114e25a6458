"""Shows a result as text, as HTML in a notebook and as a data frame."""

import math
from collections.abc import Container, Hashable, Iterable, Sequence
from string.templatelib import Template
from typing import TYPE_CHECKING, Any, Literal, NamedTuple
lazy import html

if TYPE_CHECKING:
    import pandas as pd

type Status = Literal["rejected", "inconclusive", "not rejected"]

MAX_CELL_LENGTH = 80

# Text inherits the theme's color, and the other colors are translucent or of medium lightness, so
# they suit light and dark themes. Styles are inline because notebooks may remove style elements.
_STATUS_COLORS = frozendict(
    {"rejected": "#e5484d", "inconclusive": "#d9930d", "not rejected": "#30a46c", None: "#8888"}
)
_TEXT_STYLE = "text-align:left;unicode-bidi:isolate;overflow:hidden"
_CELL_STYLE = f"{_TEXT_STYLE};padding:.2em .9em .2em .4em;border:0;border-bottom:1px solid #8884"
_TABLE_STYLE = (
    "border-collapse:collapse;margin:.4em 0 .7em;width:auto;table-layout:auto;color:inherit;"
    "font-size:.92em;font-variant-numeric:tabular-nums;white-space:nowrap"
)


class TextTable(NamedTuple):
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    highlighted_indices: Container[int] = ()

    def format_lines(self) -> list[str]:
        rows = [[*map(format_label, row)] for row in (self.header, *self.rows)]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return ["  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in rows]


class Summary(NamedTuple):
    """What a result shows. Every string is plain text, and may come from the user's data."""

    title: str
    status: Status | None
    items: Sequence[str | TextTable]


class Displayable:
    """Gives a result its text and its notebook view, from one `Summary`."""

    __slots__ = ()

    def _build_summary(self) -> Summary:
        raise NotImplementedError

    def __repr__(self) -> str:
        summary = self._build_summary()
        return "\n  ".join([summary.title, *format_lines(summary.items)])

    def _repr_html_(self) -> str:
        return _render_html(_build_summary_markup(self._build_summary()))


def get_status(reject: bool, inconclusive: bool = False) -> Status:
    return "rejected" if reject else "inconclusive" if inconclusive else "not rejected"


def format_lines(items: Iterable[str | TextTable]) -> list[str]:
    return [
        line
        for item in items
        for line in (item.format_lines() if isinstance(item, TextTable) else [item])
    ]


def format_label(value: Hashable, max_length: int = MAX_CELL_LENGTH) -> str:
    """Returns a name or category as one short line, with its unprintable characters escaped."""
    text = str(value).removesuffix(" 00:00:00")
    text = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text[: max_length + 1])
    return text if len(text) <= max_length else f"{text[: max_length - 1]}…"


def describe_omitted_rows(count: int, full_output_name: str = "to_frame()") -> list[str]:
    return [f"and {count:,} more; see {full_output_name}"] if count > 0 else []


def convert_to_json(value: object) -> object:
    """Returns None for NaN and infinity, and the string of what is not a number."""
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if value is None or isinstance(value, int) else str(value)


def create_frame(
    data: Any, index: Iterable[Hashable], index_name: Hashable = None, **options: Any
) -> pd.DataFrame:
    try:
        import pandas as pd
    except ImportError as error:
        raise ModuleNotFoundError(
            "data frames of results require pandas: install mmdkit's pandas extra, or use "
            "to_dict()",
            name=error.name,
        ) from error
    return pd.DataFrame(data, index=pd.Index(index, name=index_name), **options)


def _render_html(markup: Template | list[Template] | str) -> str:
    """Only the literal parts of a template are markup; every interpolated string is escaped."""
    if isinstance(markup, str):
        return html.escape(markup.encode(errors="backslashreplace").decode())
    if isinstance(markup, list):
        return "".join(map(_render_html, markup))
    return "".join(part if isinstance(part, str) else _render_html(part.value) for part in markup)


def _build_summary_markup(summary: Summary) -> Template:
    items = [
        _build_table_markup(item)
        if isinstance(item, TextTable)
        else t'<div style="{_TEXT_STYLE};opacity:.85">{item}</div>'
        for item in summary.items
    ]
    color = _STATUS_COLORS[summary.status]
    # The classes stop MathJax from typesetting text between dollar signs.
    return (
        t'<div class="tex2jax_ignore mathjax_ignore" style="border-left:4px solid {color};'
        t'padding:.2em .9em;line-height:1.5;overflow-wrap:anywhere">'
        t'<div style="{_TEXT_STYLE};font-weight:600">{summary.title}</div>{items}</div>'
    )


def _build_table_markup(table: TextTable) -> Template:
    header = [t'<th style="{_CELL_STYLE}">{format_label(name)}</th>' for name in table.header]
    rows = []
    for index, row in enumerate(table.rows):
        cells = [t'<td style="{_CELL_STYLE}">{format_label(cell)}</td>' for cell in row]
        background = "#e5484d26" if index in table.highlighted_indices else "none"
        rows.append(t'<tr style="background:{background}">{cells}</tr>')
    return (
        t'<div style="overflow-x:auto"><table style="{_TABLE_STYLE}">'
        t"<thead><tr>{header}</tr></thead><tbody>{rows}</tbody></table></div>"
    )
