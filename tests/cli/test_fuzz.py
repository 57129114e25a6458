"""Dialect detection and type inference give a table or an error that was raised on purpose."""

import io
import random

import pytest

from mmdkit._cli.csv_reader import read_csv
from mmdkit._cli.identifiers import classify_column
from mmdkit._cli.options import ReadOptions
from mmdkit._cli.schema import Schema, load_columns
from mmdkit.exceptions import MmdkitError

CELLS = [
    *("", " ", "NA", "-", "x", "é", "Total", "true", "FALSE", "inf", "nan", "٣", "²", "İ", "ß"),
    *("0", "1", "007", "2022", "-5", "1.5", "1,5", "1.234", "1,234", "1.000", "1 234", ".5", "5."),
    *("1e5", "1e999", "1e-999", "9" * 19, "9" * 400, "1_0", "16a", "$5", "5%", "(5)", "12 kg"),
    *("2024-01-31", "0000-01-01", "31.12.99", "01/02/2024", "2024-01-31T25:00", "Feb 30, 2024"),
    *("2024-01-31 10:00+99", "10:30", "9" * 30 + ":00", "-1 days +23:00:00", "13:00 PM"),
    *("[1, 2]", "[1]", "[]", "[nan, inf]", "{a}", '"', '""', '"a,b"', '"a\nb"', "'", "\\", "#"),
]
INSERTIONS = [*',;|\t \n\r"\0\x0b\x1c\x1f\x85\u2028\ufeff', "\r\n", "\n\n"]


def generate_text(rng):
    delimiter, newline = rng.choice(",,;\t| "), rng.choice(["\n", "\r\n", "\r"])
    pools = [rng.sample(CELLS, rng.choice([1, 2, 3, 20])) for _ in range(rng.randint(1, 4))]
    lines = [[f"c{index}" for index in range(len(pools))]] * (rng.random() < 0.7)
    lines += [[rng.choice(pool) for pool in pools] for _ in range(rng.choice([0, 1, 3, 12, 40]))]
    text = "".join(delimiter.join(line) + newline for line in lines)
    for _ in range(rng.choice([0, 0, 1, 5])):
        index = rng.randint(0, len(text))
        text = text[:index] + rng.choice(INSERTIONS + CELLS) + text[index + rng.randint(0, 3) :]
    return text


def convert_text(text, options):
    source = read_csv(io.BytesIO(text.encode()), "file", options)
    loaded = load_columns(source, source.data.column_names, options)
    table = Schema.from_tables([loaded], (), ()).convert_table(loaded, options).table
    for name, (kind, column) in table.get_columns().items():
        classify_column(name, kind, column)
    assert len(table) == len(source.data) <= text.count("\n") + text.count("\r") + 1
    return table


@pytest.mark.parametrize("run_count", [500, pytest.param(30_000, marks=pytest.mark.slow)])
def test_random_text(run_count):
    table_count = 0
    for seed in range(run_count):
        rng = random.Random(seed)
        text, options = (
            generate_text(rng),
            ReadOptions(header=rng.choice([None, None, True, False])),
        )
        try:
            convert_text(text, options)
        except MmdkitError:
            continue
        except Exception as error:
            error.add_note(f"seed {seed}: {text!r}")
            raise
        table_count += 1
    assert table_count > run_count / 3


@pytest.mark.parametrize("unit", ["1", "1,", "1 ", "1.", "a ", "[1,", "1:", " ", '""', "1-"])
def test_long_repetitive_cells(unit):
    """A pattern that backtracks quadratically would need hours for these."""
    table = convert_text("v;w\n" + f'"{unit * 200_000}!";1\n' * 3, ReadOptions())
    assert table.kinds["v"] == "category"
