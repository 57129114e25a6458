"""Runs a method on a scenario, under the null and the alternative hypothesis."""

import functools
import warnings
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

import mmdkit as mk

from .generators import Rows, take_rows
from .scenarios import SCENARIOS, TESTS, Method, Scenario

ALPHA = 0.05  # the default of every method
RUN_COUNT = 2000
# ALPHA * (RESAMPLE_COUNT + 1) is an integer, so an exact test rejects at exactly ALPHA.
RESAMPLE_COUNT = 199

WINDOW = 20
ERT = 100
MIN_ONLINE_REFERENCE_ROWS = 1000
RUNS_PER_REFERENCE = 40
SEGMENT_ROWS = 4 * ERT  # a stream consists of independent segments, generated as needed
MAX_RUN_TIME = 20 * ERT

# The calls under the null and the alternative hypothesis, which share their random data.
type Trial = tuple[Callable[[], mk.TestResult], Callable[[], mk.TestResult]]


class Cell(NamedTuple):
    scenario: Scenario
    method: Method

    @property
    def name(self) -> str:
        return f"{self.scenario.name}: {self.method}"

    @property
    def options(self) -> dict[str, object]:
        """The keyword arguments that differ from the defaults, apart from the seed."""
        return {
            **self.scenario.options,
            **(self.scenario.test_options if self.method in TESTS else {}),
            "n_threads": 1,
        }

    @property
    def row_counts(self) -> tuple[int, ...]:
        """The size of each sample. For the online detector, the size of the reference."""
        counts = self.scenario.row_counts
        if self.method == "online":
            return (max(counts[0], MIN_ONLINE_REFERENCE_ROWS),)
        return (*counts, counts[-1], counts[-1])[: 3 if self.method == "relative_test" else 2]


class Rates(NamedTuple):
    """Fractions of the runs. A run that is inconclusive or raises does not reject."""

    level: float
    power: float
    null_inconclusive: float
    alternative_inconclusive: float
    error: float  # calls that raise ValueError, under either hypothesis


class RunTimes(NamedTuple):
    relative_run_time: float  # the mean number of rows until a false alarm, divided by ERT
    standard_error: float  # of relative_run_time, from the variation between references
    delay: float  # the mean number of rows from a change until an alarm


CELLS = frozendict(
    (cell.name, cell)
    for scenario in SCENARIOS.values()
    for cell in (Cell(scenario, method) for method in scenario.methods)
)


def _create_rng(scenario: Scenario, purpose: str, index: int) -> Generator:
    return np.random.default_rng([zlib.crc32(f"{scenario.name}/{purpose}".encode()), index])


def _generate_samples(cell: Cell, rng: Generator) -> list[Rows]:
    if not cell.scenario.is_partitioned:
        return [cell.scenario.generate(rng, row_count) for row_count in cell.row_counts]
    rows = cell.scenario.generate(rng, sum(cell.row_counts))
    index_sets = np.split(rng.permutation(len(rows)), np.cumsum(cell.row_counts[:-1]))
    return [take_rows(rows, np.sort(indices)) for indices in index_sets]


def _arrange_rows(scenario: Scenario, rng: Generator, rows: Rows, effect: float = 0) -> Rows:
    """Applies a change of size `effect`, and then the scenario's row order and duplicates."""
    if effect:
        rows = scenario.change(rng, rows, effect)
    return take_rows(rows, scenario.select_rows(rng, rows))


def _generate_reference(cell: Cell, index: int) -> Rows:
    """Returns a reference that several runs share."""
    rng = _create_rng(cell.scenario, "reference", index)
    return _arrange_rows(cell.scenario, rng, cell.scenario.generate(rng, cell.row_counts[0]))


def _generate_two_samples(cell: Cell, rng: Generator) -> tuple[Rows, Rows, Rows]:
    """Returns x, y under the null hypothesis, and y under the alternative."""
    x, y = _generate_samples(cell, rng)
    arrange_rows = partial(_arrange_rows, cell.scenario, rng)
    return arrange_rows(x), arrange_rows(y), arrange_rows(y, cell.scenario.effect)


def _create_mmd_trial(cell: Cell, rng: Generator, run_index: int) -> Trial:
    x, y, changed_y = _generate_two_samples(cell, rng)
    run_test = partial(mk.mmd_test, x, n_resamples=RESAMPLE_COUNT, rng=run_index, **cell.options)
    return partial(run_test, y), partial(run_test, changed_y)


def _create_hsic_trial(cell: Cell, rng: Generator, run_index: int) -> Trial:
    scenario = cell.scenario
    x, y = _generate_samples(cell, rng)
    if scenario.is_partitioned:  # two parts of a file that both keep its order are dependent
        y = take_rows(y, rng.permutation(len(y)))
    coupled_y = scenario.couple(rng, x, y, scenario.coupling_strength)
    indices = scenario.select_rows(rng, x)  # pairs are sorted and duplicated together
    x, y, coupled_y = (take_rows(rows, indices) for rows in (x, y, coupled_y))
    run_test = partial(mk.hsic_test, x, n_resamples=RESAMPLE_COUNT, rng=run_index, **cell.options)
    return partial(run_test, y), partial(run_test, coupled_y)


def _create_relative_trial(cell: Cell, rng: Generator, run_index: int) -> Trial:
    """The models are equal under the null hypothesis. Otherwise b is halfway to the reference."""
    reference, a, b = _generate_samples(cell, rng)
    arrange_rows, effect = partial(_arrange_rows, cell.scenario, rng), cell.scenario.effect
    reference, a = arrange_rows(reference, 2 * effect), arrange_rows(a)
    run_test = partial(mk.relative_test, reference, a, **cell.options)
    return partial(run_test, arrange_rows(b)), partial(run_test, arrange_rows(b, effect))


def _fit_detector(cell: Cell, reference: Rows, seed: int) -> mk.DriftDetector:
    return mk.DriftDetector(reference, n_resamples=RESAMPLE_COUNT, rng=seed, **cell.options)


@functools.lru_cache(maxsize=1)
def _fit_shared_detector(cell_name: str, reference_index: int) -> mk.DriftDetector:
    cell = CELLS[cell_name]
    return _fit_detector(cell, _generate_reference(cell, reference_index), reference_index)


def _create_detector_trial(cell: Cell, rng: Generator, run_index: int) -> Trial:
    reference, batch, changed_batch = _generate_two_samples(cell, rng)
    if (batch_count := cell.scenario.batches_per_reference) > 1:
        get_detector = partial(_fit_shared_detector, cell.name, run_index // batch_count)
    else:
        get_detector = functools.cache(partial(_fit_detector, cell, reference, run_index))
    return lambda: get_detector().test(batch), lambda: get_detector().test(changed_batch)


_TRIAL_FACTORIES = frozendict(
    mmd_test=_create_mmd_trial,
    hsic_test=_create_hsic_trial,
    relative_test=_create_relative_trial,
    detector=_create_detector_trial,
)


def _classify_outcome(run_test: Callable[[], mk.TestResult]) -> str:
    try:
        result = run_test()
    except ValueError:
        return "error"
    if getattr(result, "inconclusive", False):  # version 0.1.0 has no such attribute
        return "inconclusive"
    return "rejected" if result.reject else "not rejected"


def simulate_rates(cell: Cell, run_count: int = RUN_COUNT) -> Rates:
    """Runs a test or the batch detector `run_count` times under each hypothesis."""
    outcomes = []
    with warnings.catch_warnings(action="ignore"):
        for run_index in range(run_count):
            rng = _create_rng(cell.scenario, "samples", run_index)
            trial = _TRIAL_FACTORIES[cell.method](cell, rng, run_index)
            outcomes.append([_classify_outcome(run_test) for run_test in trial])
    outcome_matrix = np.array(outcomes)
    return Rates(
        *np.mean(outcome_matrix == "rejected", axis=0).tolist(),
        *np.mean(outcome_matrix == "inconclusive", axis=0).tolist(),
        error=float(np.mean(outcome_matrix == "error")),
    )


def _generate_stream(scenario: Scenario, rng: Generator, effect: float) -> Iterator[Rows]:
    """Yields MAX_RUN_TIME rows, ERT at a time."""
    for _ in range(MAX_RUN_TIME // SEGMENT_ROWS):
        segment = _arrange_rows(scenario, rng, scenario.generate(rng, SEGMENT_ROWS), effect)
        for start in range(0, SEGMENT_ROWS, ERT):
            yield segment[start : start + ERT]


def _count_rows_until_alarm(detector: mk.OnlineDriftDetector, stream: Iterator[Rows]) -> int:
    row_count = 0
    for rows in stream:
        if (alarm_index := detector.update(rows).first_alarm) is not None:
            return row_count + alarm_index + 1
        row_count += len(rows)
    return row_count


def _simulate_online_run(
    scenario: Scenario, detector: mk.OnlineDriftDetector, run_index: int
) -> tuple[int, int]:
    """Returns the run time without a change, and the delay of a change after a full window."""
    detector.reset()
    rng = _create_rng(scenario, "stream", run_index)
    run_time = _count_rows_until_alarm(detector, _generate_stream(scenario, rng, 0))
    detector.reset()
    rng = _create_rng(scenario, "changed stream", run_index)
    detector.update(_arrange_rows(scenario, rng, scenario.generate(rng, WINDOW)))
    delay = _count_rows_until_alarm(detector, _generate_stream(scenario, rng, scenario.effect))
    return run_time, delay


def simulate_run_times(cell: Cell, run_count: int = RUN_COUNT) -> RunTimes:
    """Runs the online detector, with `run_count` rounded down to whole references, at least 2."""
    reference_means = []
    with warnings.catch_warnings(action="ignore"):
        for index in range(max(2, run_count // RUNS_PER_REFERENCE)):
            detector = mk.OnlineDriftDetector(
                _generate_reference(cell, index), window=WINDOW, ert=ERT, rng=index, **cell.options
            )
            run_indices = range(index * RUNS_PER_REFERENCE, (index + 1) * RUNS_PER_REFERENCE)
            runs = [_simulate_online_run(cell.scenario, detector, run) for run in run_indices]
            reference_means.append(np.mean(runs, axis=0))
    run_times, delays = np.transpose(reference_means)
    ratios = run_times / ERT
    standard_error = ratios.std(ddof=1) / np.sqrt(len(ratios))
    return RunTimes(float(ratios.mean()), float(standard_error), float(delays.mean()))
