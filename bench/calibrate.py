"""Runs the calibration suite, or some of its cells, and prints Markdown tables.

suites/calibration.py describes the suite and how to produce its baseline.
"""

import argparse
import sys
from pathlib import Path

import mmdkit as mk
from simulation.trials import RUN_COUNT
from suites.calibration import BASELINE_PATH, CELLS, load_records, print_tables, run_cells


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", help='substrings of "DATA: METHOD"; all by default')
    parser.add_argument("--runs", type=int, default=RUN_COUNT, help="runs per cell and hypothesis")
    parser.add_argument("--output", type=Path, help="a JSON file to resume from and to save to")
    parser.add_argument("--baseline", type=Path, help="the --output of another version")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--rerun", action="store_true", help="replace the saved results of the cells")
    mode.add_argument("--report", action="store_true", help="print saved results and run nothing")
    mode.add_argument("--list", action="store_true", help="list the cells and exit")
    options = parser.parse_args()
    if options.runs < 1:
        parser.error(f"--runs must be at least 1, got {options.runs}")
    if options.baseline and not options.baseline.exists():
        parser.error(f"--baseline {options.baseline} does not exist")
    if options.report and not (options.output and options.output.exists()):
        parser.error("--report needs an existing --output file")
    for pattern in options.patterns:
        if not any(pattern in name for name in CELLS):
            parser.error(f"no cell matches {pattern!r}; --list prints their names")
    patterns = options.patterns or [""]
    cells = [cell for name, cell in CELLS.items() if any(pattern in name for pattern in patterns)]
    if options.list:
        print(*(cell.name for cell in cells), sep="\n")
        return
    if options.report:
        records = load_records(options.output)
    else:
        print(f"mmdkit {mk.__version__} in {Path(mk.__file__).parent}", file=sys.stderr)
        records = run_cells(cells, options.runs, options.output, options.rerun)
    print_tables(cells, records, load_records(options.baseline or BASELINE_PATH))


if __name__ == "__main__":
    main()
