"""Blocks: the pairs of rows that an operation visits."""

import enum
from typing import NamedTuple


class BlockShape(enum.Enum):
    """The entries (i, j) of a block that count.

    UPPER and OFF_DIAGONAL blocks have equal row and column ranges, DIAGONAL ones equal lengths.
    """

    FULL = enum.auto()
    UPPER = enum.auto()  # i < j, so each pair of distinct rows counts once
    OFF_DIAGONAL = enum.auto()  # i != j
    DIAGONAL = enum.auto()  # the block's k-th row with its k-th column

    __hash__ = object.__hash__  # Enum hashes the name in Python code, which small calls notice


class Block(NamedTuple):
    """A rectangle of a Gram matrix.

    Where row sums are requested, entry (i, j) is added to element i of the output vector numbered
    `row_output`, and to element j of `column_output`. None discards that side.
    """

    row_start: int
    row_stop: int
    column_start: int
    column_stop: int
    shape: BlockShape = BlockShape.FULL
    row_output: int | None = 0
    column_output: int | None = 0


def build_upper_block(start: int, stop: int) -> Block:
    """Returns the pairs of distinct rows in range(start, stop)."""
    # Twice as fast as the constructor, which matters with one block per null draw.
    return tuple.__new__(Block, (start, stop, start, stop, BlockShape.UPPER, 0, 0))


def build_two_sample_blocks(
    m: int, n: int, *, start: int = 0, cross_output: int = 0
) -> list[Block]:
    """Returns the pairs within the `m` rows from `start`, within the next `n`, and across them.

    Row sums within a sample go to output 0, and those across the samples to `cross_output`.
    """
    middle, stop = start + m, start + m + n
    return [
        Block(start, middle, start, middle, BlockShape.UPPER),
        Block(middle, stop, middle, stop, BlockShape.UPPER),
        Block(middle, stop, start, middle, BlockShape.FULL, cross_output, cross_output),
    ]
