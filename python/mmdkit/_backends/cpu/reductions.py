"""Divides a reduction into parts whose sum has the same bits on any threads or machines."""

from collections.abc import Callable, Sequence
from typing import Concatenate, NamedTuple

from ..._execution.context import ExecutionContext
from ..._types import FloatArray
from ..blocks import Block, BlockShape
from ..operator import GramOperator
from ..protocol import Backend
from .conversion import convert_blocks, convert_gram
from .cost_model import (
    MIN_DISTRIBUTED_WORK_PER_ROW,
    choose_chunk_size,
    choose_part_count,
    count_pairs,
    estimate_pair_cost,
)
from .extension import core
from .quantization import MIN_INTEGER_CHUNK_SIZE, MIN_INTEGER_WORK, compute_max_metric_error
from .thread_limits import choose_parallel_options

type CoreReduction[**Arguments, Result] = Callable[Concatenate[core.TileLoop, Arguments], Result]


class ReductionPlan(NamedTuple):
    """The tiles of a reduction, and their division into chunks and parts. It can be pickled."""

    grams: Sequence[GramOperator]
    blocks: Sequence[Block]
    chunk_size: int
    work: float  # of one part
    part_count: int = 1
    max_metric_errors: Sequence[float] = ()  # one per operator, if any may use 16-bit products

    def build_tile_loop(
        self, context: ExecutionContext, part_index: int = 0, *, reports_progress: bool = True
    ) -> core.TileLoop:
        grams, blocks, chunk_size, work, part_count, max_metric_errors = self
        sources, use_float32, has_callback = [], True, False
        for index, gram in enumerate(grams):
            max_metric_error = max_metric_errors[index] if max_metric_errors else 0.0
            sources.append(convert_gram(gram, max_metric_error))
            use_float32 = use_float32 and gram.use_float32
            has_callback = has_callback or gram.callback is not None
        parallel = choose_parallel_options(
            context, work, reports_progress=reports_progress, is_thread_safe=not has_callback
        )
        return core.TileLoop(
            sources,
            convert_blocks(blocks),
            chunk_size,
            use_float32,
            parallel,
            part_index,
            part_count,
        )


def plan_reduction(
    grams: Sequence[GramOperator], blocks: Sequence[Block], reduction_cost: float = 0.0
) -> ReductionPlan:
    """Returns a plan of one part. The reduction adds `reduction_cost` cycles per pair."""
    pair_count, pair_cost = count_pairs(blocks), reduction_cost
    for gram in grams:
        pair_cost += estimate_pair_cost(gram)
    if grams[0].callback is not None and blocks and blocks[0].shape is BlockShape.DIAGONAL:
        chunk_size = core.MAX_TILE_ROWS  # a callback evaluates whole chunks
    else:
        chunk_size = choose_chunk_size(blocks, pair_count, pair_cost)
    return ReductionPlan(grams, blocks, chunk_size, pair_count * pair_cost)


def _apply_quantization_policy(plan: ReductionPlan) -> ReductionPlan:
    """Only for reductions to sums, in which rounding errors average out."""
    errors = [compute_max_metric_error(gram, plan.blocks) for gram in plan.grams]
    if not any(errors):
        return plan
    chunk_size = max(plan.chunk_size, MIN_INTEGER_CHUNK_SIZE)
    return plan._replace(chunk_size=chunk_size, max_metric_errors=errors)


def run_part[**Arguments, Result](
    backend: Backend,
    plan: ReductionPlan,
    part_index: int,
    reduction: CoreReduction[Arguments, Result],
    /,
    *arguments: Arguments.args,
    **keywords: Arguments.kwargs,
) -> Result:
    """Runs one part of `plan` in this process."""
    backend.progress.expect_work(plan.work)
    result = reduction(plan.build_tile_loop(backend.context, part_index), *arguments, **keywords)
    backend.progress.complete_work(plan.work)
    return result


def run_reduction[**Arguments](
    backend: Backend,
    plan: ReductionPlan,
    reduction: CoreReduction[Arguments, tuple[FloatArray, ...]],
    /,
    *arguments: Arguments.args,
    **keywords: Arguments.kwargs,
) -> tuple[FloatArray, ...]:
    """Runs all of `plan`, here or on the cluster, and adds the parts' results in order."""
    if plan.work >= MIN_INTEGER_WORK:
        plan = _apply_quantization_policy(plan)
    part_count, gram, client = choose_part_count(plan.work), plan.grams[0], backend.context.client
    # Linear passes and stored tables cost more to send than to compute.
    if part_count == 1 and (
        client is None
        or gram.table is not None
        or plan.work < MIN_DISTRIBUTED_WORK_PER_ROW * gram.row_count
    ):
        return run_part(backend, plan, 0, reduction, *arguments, **keywords)
    part_plan = plan._replace(part_count=part_count, work=plan.work / part_count)
    # The function travels by name, because a worker may load another instruction set's module.
    shared = (part_plan, reduction.__name__, arguments, keywords)
    tasks = [(part_index,) for part_index in range(part_count)]
    partials = backend.map_tasks(_run_part_task, shared, tasks, plan.work)
    totals = next(partials)
    if client is not None:
        totals = tuple(total.copy() for total in totals)  # received arrays may be read-only
    for partial in partials:
        for total, addend in zip(totals, partial, strict=True):
            total += addend
    return totals


def _run_part_task(
    backend: Backend,
    shared: tuple[ReductionPlan, str, tuple[object, ...], dict[str, object]],
    part_index: int,
) -> tuple[FloatArray, ...]:
    plan, name, arguments, keywords = shared
    reduction: CoreReduction[..., tuple[FloatArray, ...]] = getattr(core, name)
    return run_part(backend, plan, part_index, reduction, *arguments, **keywords)
