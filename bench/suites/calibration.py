"""The level and power of every test and detector with default settings, beside a baseline.

A cell is one method on one kind of data. Its data depends only on the cell and the run index, so
versions are compared on the same data. `python bench/run.py calibration` runs every cell on one
thread, and bench/calibrate.py also selects cells, saves results and resumes.

To produce the baseline, install release 0.1.0 from its source tree and run this suite on it:

    pip install --no-deps --target build/release PATH_TO_RELEASE
    PYTHONPATH=build/release python bench/calibrate.py --output bench/baselines/calibration.json

An editable install takes precedence over PYTHONPATH, so check the location that the run prints.
"""

import json
import sys
import time
from collections.abc import Iterable, Sequence
from pathlib import Path

from harness import print_header, print_row
from simulation import designs, trials
from simulation.designs import DesignCell
from simulation.trials import RUN_COUNT, Cell

BASELINE_PATH = Path(__file__).parents[1] / "baselines" / "calibration.json"
CELLS = trials.CELLS | designs.CELLS

# The fields of Rates, DesignRates or RunTimes, with run_count and cpu_seconds.
type Record = dict[str, float]
type Records = dict[str, Record]  # by cell name


def load_records(path: Path | None) -> Records:
    return json.loads(path.read_text()) if path and path.exists() else {}


def _save_records(path: Path, records: Records) -> None:
    temporary_path = path.with_name(f"{path.name}.tmp")
    temporary_path.write_text(json.dumps(records, indent=1) + "\n")
    temporary_path.replace(path)


def run_cells(
    cells: Iterable[Cell | DesignCell],
    run_count: int,
    output_path: Path | None = None,
    rerun: bool = False,
) -> Records:
    """Simulates the cells that `output_path` lacks at `run_count`, and saves after each one."""
    records = load_records(output_path)
    for cell in cells:
        if not rerun and records.get(cell.name, {}).get("run_count") == run_count:
            continue
        simulate = trials.simulate_run_times if cell.method == "online" else trials.simulate_rates
        if isinstance(cell, DesignCell):
            simulate = designs.simulate_rates
        start = time.process_time()
        summary = simulate(cell, run_count)
        seconds = round(time.process_time() - start, 2)
        records[cell.name] = {**summary._asdict(), "run_count": run_count, "cpu_seconds": seconds}
        print(f"{cell.name} ({seconds} s)", file=sys.stderr)
        if output_path:
            _save_records(output_path, records)
    return records


def _describe_data(cell: Cell) -> str:
    parts = [cell.scenario.name]
    parts += [f"`{key}={value!r}`" for key, value in cell.options.items() if key != "n_threads"]
    if cell.method == "detector" and cell.scenario.batches_per_reference > 1:
        parts.append(f"{cell.scenario.batches_per_reference} batches per reference")
    return ", ".join(parts)


def _print_table(
    title: str,
    templates: dict[str, str],
    cells: Sequence[Cell],
    records: Records,
    baseline: Records,
) -> None:
    """Prints the columns of `templates`, which format a record, each beside its baseline."""
    if not cells:
        return
    sources = {"": records, ", baseline": baseline} if baseline else {"": records}
    headers = [header + suffix for header in templates for suffix in sources]
    print_header(title, ["data", "method", "rows", "runs", *headers])
    for cell in cells:
        print_row(
            _describe_data(cell),
            cell.method,
            " / ".join(f"{row_count:,}" for row_count in cell.row_counts),
            f"{records[cell.name]['run_count']:,}",
            *(
                template.format_map(source[cell.name]) if cell.name in source else ""
                for template in templates.values()
                for source in sources.values()
            ),
        )


def _print_design_table(cells: Sequence[DesignCell], records: Records) -> None:
    if not cells:
        return
    print_header(
        f"Study designs; all but the level from 1 in {designs.RUNS_PER_POWER_RUN} of the runs",
        ["data", "method", "runs", "level", "power", "inconclusive", "workaround: level, power"],
    )
    for cell in cells:
        record = records[cell.name]
        rates = "{workaround_level:.2f}, {workaround_power:.2f}".format_map(record)
        print_row(
            cell.data,
            cell.method,
            f"{record['run_count']:,}",
            f"{record['level']:.3f}",
            f"{record['power']:.2f}",
            f"{record['inconclusive']:.2f}",
            f"{cell.workaround.name}: {rates}" if cell.workaround else "",
        )


def print_tables(cells: Iterable[Cell | DesignCell], records: Records, baseline: Records) -> None:
    """Prints those of `cells` that `records` has."""
    cells = [cell for cell in cells if cell.name in records]
    _print_design_table([cell for cell in cells if isinstance(cell, DesignCell)], records)
    cells = [cell for cell in cells if isinstance(cell, Cell)]
    batch_cells = [cell for cell in cells if cell.method != "online"]
    rate_templates = {
        "level": "{level:.3f}",
        "power": "{power:.3f}",
        "inconclusive (null / alternative)": (
            "{null_inconclusive:.2f} / {alternative_inconclusive:.2f}"
        ),
    }
    if any(
        source.get(cell.name, {}).get("error")
        for cell in batch_cells
        for source in (records, baseline)
    ):
        rate_templates["errors"] = "{error:.4f}"
    _print_table(
        f"Rejection rates, alpha = {trials.ALPHA}, n_resamples = {trials.RESAMPLE_COUNT}",
        rate_templates,
        batch_cells,
        records,
        baseline,
    )
    _print_table(
        f"Online detector, window = {trials.WINDOW}, ert = {trials.ERT}; "
        f"{trials.RUNS_PER_REFERENCE} runs per reference, stopped at {trials.MAX_RUN_TIME:,} rows",
        {
            "run time / ert": "{relative_run_time:.2f} ± {standard_error:.2f}",
            "delay in rows": "{delay:.1f}",
        },
        [cell for cell in cells if cell.method == "online"],
        records,
        baseline,
    )


def benchmark_verdicts() -> None:
    cells = CELLS.values()
    print_tables(cells, run_cells(cells, RUN_COUNT), load_records(BASELINE_PATH))
