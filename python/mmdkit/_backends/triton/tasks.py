"""Blocks as the tile kernel reads them, each with memory of its own for its partial results."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from ..blocks import Block, BlockShape

MAX_ROW_COUNT = 1 << 29  # so that the sum of an index and a lag fits in 32 bits
NO_SLOT = -1


class Task(NamedTuple):
    """The entries (i, j) of a rectangle whose lag j - i is within limits.

    A slot is a vector with one partial result per row. Tasks share one if their rows are disjoint.
    """

    row_start: int
    row_stop: int
    column_start: int
    column_stop: int
    min_lag: int = -MAX_ROW_COUNT
    max_lag: int = MAX_ROW_COUNT
    excluded_lag: int = MAX_ROW_COUNT
    row_slot: int = NO_SLOT
    column_slot: int = NO_SLOT
    total_weight: float = 1.0
    output_weight: float = 1.0

    def count_stored_entries(self) -> int:
        """Returns the length of the result of `Backend.evaluate_block`."""
        height = self.row_stop - self.row_start
        is_upper = self.min_lag > 0
        return math.comb(height, 2) if is_upper else height * (self.column_stop - self.column_start)


def create_task(block: Block) -> Task:
    task = Task(*block[:4])
    match block.shape:
        case BlockShape.UPPER:
            return task._replace(min_lag=1)
        case BlockShape.OFF_DIAGONAL:
            return task._replace(excluded_lag=0)
        case BlockShape.DIAGONAL:
            lag = block.column_start - block.row_start
            return task._replace(min_lag=lag, max_lag=lag)
    return task


def create_row_tasks(block: Block, has_rows: bool, has_columns: bool) -> list[Task]:
    """Returns tasks whose rows are the selected sides of `block`, and whose totals add up to its.

    A reduction with a vector per row visits a pair once from each side, because the vectors of a
    tile's columns would cost more to store than the tile costs to compute.
    """
    task = create_task(block)
    if has_rows and has_columns and block.shape is BlockShape.UPPER:
        return [Task(*block[:4], excluded_lag=0, total_weight=0.5)]
    lags = -task.max_lag, -task.min_lag, -task.excluded_lag
    transposed = Task(*block[2:4], *block[:2], *lags, total_weight=float(not has_rows))
    return [task] * has_rows + [transposed] * has_columns


def assign_slots(
    ranges: Sequence[tuple[int, int]], outputs: Sequence[int | None]
) -> tuple[list[int], list[int]]:
    """Returns a slot for each range of rows, and each slot's output. None needs no slot."""
    slots = [NO_SLOT] * len(ranges)
    slot_outputs: list[int] = []
    stops_by_output: dict[int, dict[int, int]] = {}
    for index in sorted(range(len(ranges)), key=lambda index: ranges[index][0]):
        if (output := outputs[index]) is None:
            continue
        start, stop = ranges[index]
        stops = stops_by_output.setdefault(output, {})
        slot = next((slot for slot in stops if stops[slot] <= start), len(slot_outputs))
        if slot == len(slot_outputs):
            slot_outputs.append(output)
        slots[index], stops[slot] = slot, stop
    return slots, slot_outputs
