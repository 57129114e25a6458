"""Runs benchmarks: `python bench/run.py [SUITE[.CASE] ...]`, or `--list` to list them.

A suite is a file in suites/, and its cases are its functions named benchmark_*.
"""

import argparse
import importlib
from pathlib import Path

import mmdkit as mk

CASE_PREFIX = "benchmark_"
SUITE_NAMES = sorted(path.stem for path in (Path(__file__).parent / "suites").glob("*.py"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"of {', '.join(SUITE_NAMES)}; core by default")
    parser.add_argument("--list", action="store_true", help="list the cases and exit")
    options = parser.parse_args()
    if not options.list:
        mk.show_config()
    for name in options.names or (SUITE_NAMES if options.list else ["core"]):
        suite_name, _, case_name = name.partition(".")
        if suite_name not in SUITE_NAMES:
            parser.error(f"no suite {suite_name!r}; choose among {', '.join(SUITE_NAMES)}")
        members = vars(importlib.import_module(f"suites.{suite_name}"))
        cases = {
            key.removeprefix(CASE_PREFIX): case
            for key, case in members.items()
            if key.startswith(CASE_PREFIX)
        }
        if case_name and case_name not in cases:
            parser.error(f"{suite_name} has no case {case_name!r}; choose among {', '.join(cases)}")
        for key in [case_name] if case_name else cases:
            if options.list:
                print(f"{suite_name}.{key}")
            else:
                cases[key]()


if __name__ == "__main__":
    main()
