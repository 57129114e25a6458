# The interface of every _core_* module. Jobs, runs and rows are the engine's records.
from collections.abc import Iterable, Sequence
from typing import TypeAlias

from .._types import Array, Bits, Floats, Ints

_Monomials: TypeAlias = Sequence[Sequence[int]]
_Slots: TypeAlias = Sequence[tuple[int, int]]

def thread_limit() -> int: ...
def has_openmp() -> bool: ...
def vector_bits() -> int: ...
def sums(
    job: object,
    run: object,
    totals: _Monomials,
    along_rows: _Monomials,
    slots: _Slots,
    rows: int,
    /,
) -> tuple[Floats, Floats]: ...
def draws(
    job: object,
    run: object,
    totals: _Monomials,
    along_rows: _Monomials,
    slots: _Slots,
    rows: int,
    labellings: Bits,
    share: float,
    gain: float,
    /,
) -> tuple[Floats, Floats, Floats]: ...
def bin_sums(
    job: object, run: object, totals: _Monomials, row_edges: Ints, column_edges: Ints, /
) -> tuple[Floats, Floats]: ...
def gradient(
    job: object, run: object, block_weights: Floats, first_wanted: int, end_wanted: int, /
) -> tuple[Floats, Floats]: ...
def values(job: object, run: object, /) -> Floats: ...
def permuted_products(
    job: object,
    filling: object,
    drawing: object,
    gains: Sequence[float],
    batches: Iterable[Ints],
    /,
) -> list[Floats]: ...
def labellings(
    run: object, seed: int, first: int, count: int, items: int, marked: int, /
) -> Bits: ...
def permutations(run: object, seed: int, first: int, count: int, items: int, /) -> Ints: ...
def marked_items(run: object, labellings: Bits, marked: int, /) -> Ints: ...
def marked_sums(run: object, labellings: Bits, values: Floats, /) -> Floats: ...
def line_row_sums(run: object, steps: Floats, decay: float, weights: Floats, /) -> Floats: ...
def line_draws(
    run: object, steps: Floats, decay: float, labellings: Bits, share: float, /
) -> Floats: ...
def extend_sums_single(
    packed: Array,
    rows: int,
    label_columns: int,
    kernels: object,
    window: Array,
    later: Floats,
    across: Floats,
    /,
) -> tuple[Floats, Floats, float, float]: ...

extend_sums_double = extend_sums_single

def distance_products(run: object, points: Floats, /) -> float: ...
def eigenvalues(symmetric: Floats, /) -> Floats: ...
def whiten(gram: Floats, rows: Floats, /) -> Floats | None: ...
def cross_product(run: object, a: Floats, b: Floats, /) -> Floats: ...
def project(rows: object, direction: Floats, /) -> Floats: ...
def column_sums(run: object, rows: object, edges: Ints, /) -> Floats: ...
def gather(rows: object, /) -> Floats: ...
