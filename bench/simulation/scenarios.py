"""The kinds of data on which verdicts are calibrated, each with an alternative hypothesis."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np

from . import generators as data

type Method = Literal["mmd_test", "hsic_test", "relative_test", "detector", "online"]

TESTS: tuple[Method, ...] = ("mmd_test", "hsic_test", "relative_test")
BATCH_METHODS: tuple[Method, ...] = (*TESTS, "detector")
ALL_METHODS: tuple[Method, ...] = (*BATCH_METHODS, "online")
TABLE_METHODS: tuple[Method, ...] = ("mmd_test", "hsic_test", "detector")
TWO_SAMPLE_METHODS: tuple[Method, ...] = ("mmd_test", "detector")


@dataclass(frozen=True, kw_only=True)
class Scenario:
    """A distribution of samples, and how the alternative hypothesis departs from it."""

    name: str  # also seeds the data, so renaming a scenario invalidates its saved results
    generate: data.RowGenerator = data.generate_gaussian
    select_rows: data.RowSelector = data.select_all_rows
    # The sizes of the samples, in argument order. The last entry also serves any later sample.
    row_counts: tuple[int, ...] = (100,)
    change: data.Change = data.shift_first_column
    effect: float = 0.5
    couple: data.Coupling = data.correlate_first_columns  # the alternative of hsic_test
    coupling_strength: float = 0.4
    methods: tuple[Method, ...] = ALL_METHODS
    options: Mapping[str, object] = frozendict()  # for every method
    test_options: Mapping[str, object] = frozendict()  # for TESTS only
    is_partitioned: bool = False  # the samples are a random split of one call of `generate`
    is_exchangeable: bool = True
    batches_per_reference: int = 1  # above 1 where fitting a DriftDetector dominates the cost


def _create_table_scenarios(
    name: str, first_column: str, row_count: int, effect: float, coupling_strength: float
) -> list[Scenario]:
    """Returns a real table split at random, with its rows shuffled and in file order."""
    create_scenario = partial(
        Scenario,
        generate=partial(data.sample_table, name=name, first_column=first_column),
        is_partitioned=True,
        row_counts=(row_count,),
        change=data.shift_by_deviations,
        effect=effect,
        couple=data.copy_rows,
        coupling_strength=coupling_strength,
        test_options={"nan_policy": "omit"} if name == "flights" else {},
    )
    # The other tables are too small for a reference and a stream.
    shuffled_methods = (*TABLE_METHODS, "online") if name == "flights" else BATCH_METHODS
    return [
        create_scenario(
            name=f"{name}, shuffled", select_rows=data.shuffle_rows, methods=shuffled_methods
        ),
        create_scenario(name=f"{name}, file order", is_exchangeable=False, methods=TABLE_METHODS),
    ]


_INDEPENDENT_ROWS = [
    Scenario(
        name="Gaussian, 1 column",
        generate=partial(data.generate_gaussian, column_count=1),
        effect=0.4,
        coupling_strength=0.3,
    ),
    Scenario(
        name="Gaussian, 16 columns",
        generate=partial(data.generate_gaussian, column_count=16),
        effect=0.6,
        coupling_strength=0.8,
    ),
    Scenario(
        name="Gaussian, 16 columns, all shift",
        generate=partial(data.generate_gaussian, column_count=16),
        change=data.shift_all_columns,
        effect=0.15,
        methods=("mmd_test", "relative_test", "detector", "online"),
    ),
    Scenario(
        name="Gaussian, 3 columns, large samples",
        generate=partial(data.generate_gaussian, dtype=np.float32),
        row_counts=(1000,),
        effect=0.15,
        coupling_strength=0.15,
        methods=TABLE_METHODS,
    ),
    Scenario(name="Gaussian, tiny samples", row_counts=(3,), effect=100, methods=("mmd_test",)),
    Scenario(
        name="heavy tails",
        generate=data.generate_heavy_tailed,
        effect=0.9,
        coupling_strength=0.5,
    ),
    Scenario(
        name="discrete",
        generate=data.generate_counts,
        change=data.increment_counts,
        couple=data.copy_rows,
        coupling_strength=0.2,
    ),
    Scenario(
        name="2% flag",
        generate=partial(data.generate_flag, probability=0.02),
        row_counts=(200,),
        change=partial(data.overwrite_first_column, value=1.0),
        effect=0.06,
        couple=data.copy_rows,
    ),
    Scenario(
        name="5% flag, unequal models",
        generate=partial(data.generate_flag, probability=0.05),
        row_counts=(200, 30, 200),
        change=partial(data.overwrite_first_column, value=1.0),
        effect=0.15,
        methods=("relative_test",),
    ),
    Scenario(
        name="lognormal, unequal models",
        generate=data.generate_lognormal,
        row_counts=(200, 300, 30),
        change=data.scale_all_columns,
        effect=-0.15,
        methods=("relative_test",),
        options={"kernel": "polynomial"},
    ),
    Scenario(
        name="constants equal up to rounding",
        generate=data.generate_rounded_constant,
        row_counts=(50,),
        effect=0.01,
        methods=TWO_SAMPLE_METHODS,
    ),
    Scenario(
        name="mixed types, missing values",
        generate=data.generate_mixed_types,
        effect=0.7,
        couple=data.copy_rows,
        coupling_strength=0.2,
        methods=(*TABLE_METHODS, "online"),
        test_options={"nan_policy": "omit"},
    ),
    Scenario(
        name="mixed units, array",
        generate=data.generate_mixed_units,
        effect=30,
        coupling_strength=0.9,
    ),
    Scenario(
        name="mixed units, frame",
        generate=data.generate_mixed_units_frame,
        methods=TABLE_METHODS,
        effect=30,
        coupling_strength=0.9,
    ),
    Scenario(
        name="3% sentinels",
        generate=data.generate_sentinels,
        row_counts=(150,),
        effect=2,
        coupling_strength=0.9,
    ),
    Scenario(
        name="point mass in both samples",
        generate=data.generate_point_mass,
        effect=0.25,
        couple=data.copy_rows,
        coupling_strength=0.2,
    ),
]

# The null hypothesis is that of independent rows, and the alternative is a typical data fault.
_DATA_FAULTS = [
    Scenario(
        name="point mass in one sample",
        change=data.add_point_mass,
        effect=0.4,
        methods=(*TWO_SAMPLE_METHODS, "online"),
    ),
    Scenario(
        name="1 of 50 columns stuck",
        generate=partial(data.generate_gaussian, column_count=50),
        change=partial(data.overwrite_first_column, value=0.0),
        effect=1,
        methods=(*TWO_SAMPLE_METHODS, "online"),
    ),
    Scenario(
        name="1% of a column is 1e9",
        row_counts=(1000, 500),
        change=partial(data.overwrite_first_column, value=1e9),
        effect=0.01,
        methods=("detector",),
    ),
    Scenario(
        name="every category unseen",
        generate=data.generate_categories,
        change=partial(data.overwrite_first_column, value="enterprise"),
        effect=1,
        methods=("detector",),
        options={"min_effect": 0.1},
    ),
    Scenario(
        name="last quarter of the batch shifts",
        row_counts=(160,),
        change=data.shift_last_quarter,
        effect=2,
        methods=TWO_SAMPLE_METHODS,
    ),
]

_create_dependent_scenario = partial(Scenario, is_exchangeable=False)
_DEPENDENT_ROWS = [
    _create_dependent_scenario(
        name="AR(1), φ = 0.5",
        generate=partial(data.generate_autoregressive, phi=0.5),
        row_counts=(200,),
        coupling_strength=0.25,
    ),
    _create_dependent_scenario(
        name="AR(1), φ = 0.9",
        generate=partial(data.generate_autoregressive, dtype=np.float32),
        row_counts=(500,),
        effect=0.8,
    ),
    _create_dependent_scenario(
        name="AR(1), φ = 0.99",
        generate=partial(data.generate_autoregressive, phi=0.99, dtype=np.float32),
        row_counts=(8000, 500),
        effect=100,
        methods=(*TWO_SAMPLE_METHODS, "online"),
        batches_per_reference=10,
    ),
    _create_dependent_scenario(
        name="AR(1), φ = 0.1, 100 columns",
        generate=partial(data.generate_autoregressive, phi=0.1, column_count=100),
        change=data.shift_all_columns,
        effect=0.1,
        couple=data.copy_rows,
        coupling_strength=0.15,
    ),
    _create_dependent_scenario(
        name="slow signal under noise",
        generate=data.generate_slow_signal,
        row_counts=(200,),
        coupling_strength=0.2,
    ),
    _create_dependent_scenario(
        name="volatility clustering",
        generate=data.generate_clustered_volatility,
        row_counts=(200,),
        effect=0.7,
        coupling_strength=0.25,
    ),
    _create_dependent_scenario(
        name="rare bursts",
        generate=data.generate_bursts,
        row_counts=(200,),
        effect=0.7,
        methods=("mmd_test", "relative_test", "detector"),
    ),
    _create_dependent_scenario(
        name="shared season",
        generate=data.generate_seasonal,
        row_counts=(150,),
        effect=0.4,
        # Two series that share a season are dependent, so hsic_test has no null hypothesis.
        methods=("mmd_test", "relative_test", "detector", "online"),
    ),
    _create_dependent_scenario(
        name="10 consecutive rows per user",
        generate=data.generate_user_rows,
        row_counts=(200,),
        effect=0.9,
        coupling_strength=0.6,
    ),
    _create_dependent_scenario(
        name="sorted rows",
        select_rows=data.sort_by_last_column,
        methods=BATCH_METHODS,
    ),
    _create_dependent_scenario(
        name="sorted rows, 5 SD shift",
        select_rows=data.sort_by_last_column,
        effect=5,
        methods=TWO_SAMPLE_METHODS,
        options={"block_size": "auto"},
    ),
    _create_dependent_scenario(
        name="5% duplicates, 256 columns",
        generate=partial(data.generate_gaussian, column_count=256),
        select_rows=partial(data.duplicate_rows, fraction=0.05),
        row_counts=(60,),
        change=data.shift_all_columns,
        effect=0.1,
        couple=data.copy_rows,
        coupling_strength=0.15,
        methods=BATCH_METHODS,
    ),
    _create_dependent_scenario(
        name="every row twice, shuffled",
        select_rows=partial(data.duplicate_rows, fraction=0.5),
        effect=0.7,
        coupling_strength=0.55,
        methods=BATCH_METHODS,
    ),
    _create_dependent_scenario(
        name="every row twice, consecutive",
        select_rows=data.repeat_rows,
        effect=0.7,
        coupling_strength=0.55,
    ),
]

_REAL_TABLES = [
    *_create_table_scenarios("iris", "petal length (cm)", 50, 0.6, 0.3),
    *_create_table_scenarios("wine", "alcohol", 59, 0.9, 0.25),
    *_create_table_scenarios("breast_cancer", "mean texture", 80, 1, 0.25),
    *_create_table_scenarios("diabetes", "age", 80, 0.7, 0.2),
    *_create_table_scenarios("digits", "pixel_4_4", 80, 1, 0.15),
    *_create_table_scenarios("flights", "distance", 80, 1, 0.2),
]

SCENARIOS = frozendict(
    (scenario.name, scenario)
    for scenario in (*_INDEPENDENT_ROWS, *_DATA_FAULTS, *_DEPENDENT_ROWS, *_REAL_TABLES)
)
