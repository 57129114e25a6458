"""The text and the notebook view of a `DriftHistory`."""

import math
from typing import TYPE_CHECKING

import numpy as np

from .._display import Summary, TextTable, describe_omitted_rows, get_status
from .._messages import Message, format_names

if TYPE_CHECKING:
    from .history import DriftHistory

MAX_PRINTED_ALARMS, MAX_LISTED_COLUMNS = 10, 3


def summarize_history(history: DriftHistory) -> Summary:
    status = get_status(bool(history.reject.any()), bool(history.inconclusive.all()))
    items = list_history_details(history, MAX_PRINTED_ALARMS, "to_frame()")
    return Summary(f"Drift history: {describe_alarm_count(history)}", status, items)


def list_history_details(
    history: DriftHistory, max_alarm_count: int, full_output_name: str
) -> list[str | TextTable]:
    """`full_output_name` tells where to find the alarms beyond `max_alarm_count`."""
    labels, indices = history.format_periods(), select_alarms(history, max_alarm_count)
    items: list[str | TextTable] = [
        f"{history.period_column}: {labels[0]} to {labels[-1]}, threshold "
        f"{history.score_threshold[0]:,.1f}"
    ]
    if indices:
        items.append(tabulate_alarms(history, indices))
    items += describe_omitted_rows(int(history.reject.sum()) - len(indices), full_output_name)
    common_notes, note_labels = list_common_notes(history), dict[str, list[str]]()
    for index in indices:
        for note in history.results[index].notes:
            if note not in common_notes:
                note_labels.setdefault(note, []).append(labels[index])
    items += [Message(t"{format_names(x, 3)}: {note}") for note, x in note_labels.items()]
    return [*items, *common_notes]


def list_common_notes(history: DriftHistory) -> list[Message]:
    """A period that is too small to test has none of the others' notes."""
    results = [result for result in history if not math.isnan(result.statistic)] or [*history]
    return [note for note in results[0].notes if all(note in result.notes for result in results)]


def describe_alarm_count(history: DriftHistory) -> str:
    count, inconclusive_count = int(history.reject.sum()), int(history.inconclusive.sum())
    suffix = f", {inconclusive_count:,} inconclusive" if inconclusive_count else ""
    return (
        f"{count:,} alarm{'s' * (count != 1)} in {len(history):,} "
        f"period{'s' * (len(history) != 1)}{suffix} (alpha = {history.alpha:g})"
    )


def select_alarms(history: DriftHistory, max_count: int) -> list[int]:
    """Returns the indices of the alarms with the highest scores, in the order of the periods."""
    indices = np.flatnonzero(history.reject)
    return sorted(indices[np.argsort(-history.score[indices], kind="stable")[:max_count]].tolist())


def tabulate_alarms(history: DriftHistory, indices: list[int]) -> TextTable:
    labels, rows = history.format_periods(), []
    for index in indices:
        result = history.results[index]
        names = result.drifted_columns
        rows.append(
            (
                labels[index],
                f"{history.sizes[index]:,}",
                f"{history.score[index]:,.1f}",
                f"{history.pvalue[index]:.3g}",
                format_names(names, MAX_LISTED_COLUMNS) or "none on its own",
                f"{names[0]}: {result._explanation.columns[names[0]].change}" if names else "",
            )
        )
    return TextTable(("period", "rows", "score", "p", "drifted columns", "change"), rows)
