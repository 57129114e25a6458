"""Renders a result or a history as one HTML page that has no script and loads nothing."""

import base64
import io
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

try:
    import jinja2
    from matplotlib.figure import Figure
except ImportError as error:
    raise ModuleNotFoundError(
        "reports require Jinja2 and matplotlib: install mmdkit's plot extra", name=error.name
    ) from error

from .._display import TextTable, format_label, get_status
from .._drift.descriptions import format_rate
from .._drift.history import DriftHistory
from .._drift.history_summary import (
    list_common_notes,
    select_alarms,
    summarize_history,
    tabulate_alarms,
)
from .._drift.results import DriftResult
from .._io import FilePath, write_file_atomically
from .._messages import Message, Option
from .._plots.history import create_history_figure
from .._plots.style import FIRST_COLOR, SECOND_COLOR
from .._results import TestResult
from .._version import __version__
from .columns import ColumnSummary, summarize_columns

MAX_CHART_COUNT = 12
# These bound the size of a history's page.
MAX_LISTED_ALARMS, MAX_EXPLAINED_ALARMS, MAX_CHARTS_PER_ALARM = 500, 50, 3


class _Alarm(NamedTuple):
    anchor: str
    period: str
    evidence: str
    columns: list[ColumnSummary]
    column_table: TextTable
    omitted_column_count: int
    row_table: TextTable
    notes: list[str]


def write_report(
    result: TestResult,
    path: FilePath,
    inputs: Mapping[str, str] = frozendict(),
    notes: Sequence[str] = (),
    format_option: Callable[[Option], str] = str,
) -> None:
    """Writes the page. `inputs` describes the data, and `notes` precede those of the result."""
    figure = Figure(figsize=(5.2, 3.1), layout="constrained")
    result.plot(figure.add_subplot()).set_title("")
    columns, top_rows = [], None
    if isinstance(result, DriftResult):
        columns = summarize_columns(result, MAX_CHART_COUNT)
        top_rows = result._tabulate_top_rows() if result.reject else None
    _write_page(
        "report.html.j2",
        path,
        title=Message(result._format_conclusion()).format_options(format_option),
        evidence=result._format_evidence().replace("<=", "≤"),
        status=get_status(result.reject, result.inconclusive),
        seed=result.seed,
        facts=[*inputs.items(), *_list_facts(result)],
        notes=[*notes, *(Message(note).format_options(format_option) for note in result.notes)],
        null_plot=_encode_figure(figure),
        columns=columns,
        top_rows=top_rows,
    )


def write_history_report(
    history: DriftHistory,
    path: FilePath,
    inputs: Mapping[str, str] = frozendict(),
    notes: Sequence[str] = (),
    format_option: Callable[[Option], str] = str,
) -> None:
    """Takes the arguments of `write_report`. A note that all results have appears once."""
    summary, labels = summarize_history(history), history.format_periods()
    common_notes = list_common_notes(history)
    alarms = {}
    for index in select_alarms(history, MAX_EXPLAINED_ALARMS):
        result = history.results[index]
        column_table = result._tabulate_drifted_columns()
        alarms[index] = _Alarm(
            f"period-{index}",
            labels[index],
            f"{history.sizes[index]:,} rows, score {history.score[index]:,.1f}, "
            f"p = {result.pvalue:.3g}",
            summarize_columns(result, MAX_CHARTS_PER_ALARM),
            column_table,
            len(result.drifted_columns) - len(column_table.rows),
            result._tabulate_top_rows(),
            [
                Message(x).format_options(format_option)
                for x in result.notes
                if x not in common_notes
            ],
        )
    listed_indices = select_alarms(history, MAX_LISTED_ALARMS)
    _write_page(
        "history.html.j2",
        path,
        title=summary.title,
        evidence=" · ".join([str(summary.items[0]), *map(": ".join, inputs.items())]),
        status=summary.status,
        seed=history.results[0].seed,
        notes=[*notes, *(Message(note).format_options(format_option) for note in common_notes)],
        plots=_encode_figure(create_history_figure(history)),
        alarm_count=int(history.reject.sum()),
        alarm_table=tabulate_alarms(history, listed_indices),
        anchors={row: alarms[i].anchor for row, i in enumerate(listed_indices) if i in alarms},
        alarms=[*alarms.values()],
    )


def _write_page(template_name: str, path: FilePath, **context: Any) -> None:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__name__.rpartition(".")[0], ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"label": format_label, "rate": format_rate}
    page = environment.get_template(template_name).render(
        context, reference_color=FIRST_COLOR, batch_color=SECOND_COLOR, version=__version__
    )
    write_file_atomically(path, [page.encode(errors="backslashreplace")])


def _list_facts(result: TestResult) -> list[tuple[str, str]]:
    facts = [
        ("Rows", " and ".join(f"{size:,}" for size in result.sizes)),
        (result.statistic_name.replace("^2", "²"), f"{result.statistic:.3g}"),
    ]
    if isinstance(result, DriftResult):
        effect = result.effect
        interval = f"{effect.low:.3g} to {effect.high:.3g}"
        facts.append((f"{100 * effect.confidence:g}% interval", interval))
    if result.design:
        facts.append(("Design", ", ".join(result.design)))
    if result.effective_sizes:
        sizes = " and ".join(f"{size:,.0f}" for size in result.effective_sizes)
        facts.append(("Independent units", sizes))
    if result.evidence_columns:
        facts.append(("Evidence in columns", ", ".join(map(str, result.evidence_columns))))
    blocks = f", blocks of {result.block_size:,} rows" if (result.block_size or 1) > 1 else ""
    return [*facts, ("Method", f"{result.method}, {result.level} level{blocks}")]


def _encode_figure(figure: Figure) -> str:
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=170, metadata={"Software": None})
    return base64.b64encode(image.getvalue()).decode()
