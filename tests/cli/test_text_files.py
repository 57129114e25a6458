"""A file as people save it gives the clean file's result, or a message that names the cause."""

import re
import shlex
import unicodedata
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from mmdkit._cli.options import ReadOptions
from mmdkit._cli.schema import Schema, load_columns, raise_column_problems
from mmdkit._cli.sources import read_input
from mmdkit.exceptions import DataError


def format_csv(frame, **options):
    return frame.to_csv(**{"index": False, "lineterminator": "\n"} | options)


def format_column(frame, column, formatter, **options):
    return format_csv(
        frame.assign(**{column: frame[column].map(formatter, na_action="ignore")}), **options
    )


def format_grouped(frame, marks, **options):
    table = str.maketrans(",.", marks)
    return format_column(frame, "amount", lambda value: f"{value:,.2f}".translate(table), **options)


def insert_line(text, index, line):
    lines = text.split("\n")
    return "\n".join([*lines[:index], line, *lines[index:]])


EQUIVALENT_FORMS = {
    "semicolons": lambda frame: format_csv(frame, sep=";"),
    "tabs": lambda frame: format_csv(frame, sep="\t"),
    "bars": lambda frame: format_csv(frame, sep="|"),
    "decimal commas": lambda frame: format_csv(frame, sep=";", decimal=","),
    "quoted decimal commas": lambda frame: format_csv(frame, decimal=","),
    "thousands commas": lambda frame: format_grouped(frame, ",."),
    "thousands points": lambda frame: format_grouped(frame, ".,", sep=";", decimal=","),
    "thousands spaces": lambda frame: format_grouped(frame, "\xa0,", sep=";", decimal=","),
    "thousands apostrophes": lambda frame: format_grouped(frame, "'."),
    "minus signs": lambda frame: format_column(
        frame, "score", lambda value: str(value).replace("-", "−")
    ),
    "byte-order mark": lambda frame: "\ufeff" + format_csv(frame),
    "CRLF": lambda frame: format_csv(frame, lineterminator="\r\n"),
    "CR": lambda frame: format_csv(frame, lineterminator="\r"),
    "no last newline": lambda frame: format_csv(frame).rstrip(),
    "all quoted": lambda frame: format_csv(frame, quoting=1),
    "spaces": lambda frame: format_csv(frame).replace(",", ", "),
    "capitals in the header": lambda frame: format_csv(frame.rename(columns=str.upper)),
    "other order": lambda frame: format_csv(frame[frame.columns[::-1]]),
    "NA": lambda frame: format_csv(frame, na_rep="NA"),
    "TRUE": lambda frame: format_column(frame, "member", lambda value: str(value).upper()),
    "ones and zeros": lambda frame: format_column(frame, "member", int),
    "categories in capitals": lambda frame: format_column(frame, "city", str.upper),
    "decomposed accents": lambda frame: unicodedata.normalize("NFD", format_csv(frame)),
    "no-break spaces": lambda frame: format_csv(frame).replace(" ", "\xa0", 3),
    "blank rows": lambda frame: insert_line(insert_line(format_csv(frame), 9, ""), 0, "") + "\n\n",
    "every other row blank": lambda frame: format_csv(frame, lineterminator="\r\n\r\n"),
    "row of spaces": lambda frame: insert_line(format_csv(frame), 9, "  "),
    "last row of separators": lambda frame: format_csv(frame) + ",,,,,\n",
    "mixed line endings": lambda frame: format_csv(frame).replace("\n", "\r\n", 9),
    "space separators": lambda frame: format_csv(frame, sep=" ", na_rep="NA"),
    "aligned with spaces": lambda frame: frame.replace("New York", '"New York"').to_string(
        index=False
    ),
    "row names of pandas": lambda frame: format_csv(frame, index=True),
    "row names of R": lambda frame: format_csv(frame, sep="\t", index=True, index_label=False),
    "accounting negatives": lambda frame: format_column(
        frame, "score", lambda value: f"({-value})" if value < 0 else value
    ),
    "title": lambda frame: "Customers, March 2024\n\n" + format_csv(frame),
    "padded title": lambda frame: (
        "Customers;;;;;\n;;;;;\n" + format_csv(frame, sep=";", decimal=",")
    ),
    "title of two lines": lambda frame: '"Customers\nMarch",,,,,\n' + format_csv(frame),
    "long preamble": lambda frame: "# a remark\n" * 90 + format_csv(frame),
    "sep line": lambda frame: "sep=;\n" + format_csv(frame, sep=";"),
    "separator after each line": lambda frame: format_csv(frame).replace("\n", ",\n"),
    "separator after the header": lambda frame: format_csv(frame).replace("\n", ",\n", 1),
    "separator after the rows": lambda frame: (
        format_csv(frame).replace("\n", ",\n").replace(",\n", "\n", 1)
    ),
    "no header": lambda frame: format_csv(frame, header=False),
    **{
        form: lambda frame, form=form: format_csv(frame, date_format=form)
        for form in (
            *("%d.%m.%Y", "%d/%m/%Y", "%m/%d/%Y", "%m/%d/%y", "%Y/%m/%d", "%d-%b-%Y"),
            *("%B %d, %Y", "%Y-%m-%dT%H:%M:%SZ", "%m/%d/%Y %I:%M %p"),
        )
    },
}

REFUSED_FORMS = {
    "--encoding cp1252": lambda frame: format_csv(frame).encode("cp1252"),
    "--encoding c.csv=utf-16": lambda frame: format_csv(frame).encode("utf-16"),
    "NUL characters": lambda frame: format_csv(frame[["age"]]).encode("utf-16-le"),
    "is empty": lambda frame: "\n\n",
    "at least 4": lambda frame: format_csv(frame[:0]),
    "line 6 of c.csv is not a row of 6 cells": lambda frame: insert_line(
        format_csv(frame), 5, "Oslo,1"
    ),
    "line 7 of c.csv is not a row of 6 cells": lambda frame: insert_line(
        format_csv(frame), 6, "a,1,2,3,4,5,6"
    ),
    "data row 60 of c.csv has an unclosed quote": lambda frame: insert_line(
        format_csv(frame), 60, 'a,1,2,3,4,"5'
    ),
    "data row 5 has '#DIV/0!'": lambda frame: insert_line(
        format_csv(frame), 5, "Oslo,#DIV/0!,1,1,True,1990-01-01"
    ),
    "data row 5 has 'soon'": lambda frame: insert_line(
        format_csv(frame), 5, "Oslo,1,1,1,True,soon"
    ),
    "data row 5 has '1990-02-30'": lambda frame: insert_line(
        format_csv(frame), 5, "Oslo,1,1,1,True,1990-02-30"
    ),
    "data row 81 has 'amount'": lambda frame: format_csv(frame) * 2,
    "row of totals": lambda frame: format_csv(frame) + "Total,99999,,,,\n",
    "'Source: sales'": lambda frame: format_csv(frame) + "\nSource: sales,,,,,\n",
    "--empty-rows skip": lambda frame: format_csv(frame) + ",,,,,\n" * 40,
    "names 5 columns": lambda frame: format_csv(frame).replace("city,", "", 1),
    "lacks the column 'age'": lambda frame: format_csv(frame.drop(columns="age")),
    "'age' of c.csv must hold numbers": lambda frame: format_csv(frame.assign(age="old")),
}


def write_file(path, content):
    Path(path).write_bytes(content if isinstance(content, bytes) else content.encode())


def read_tables(*contents, **options):
    """Returns the library's table for each of the files of one run."""
    options, loaded_tables = ReadOptions(**options), []
    for index, content in enumerate(contents):
        write_file(f"{index}.csv", content)
        source = read_input(f"{index}.csv", options)
        loaded_tables.append(load_columns(source, source.data.column_names, options))
    schema = Schema.from_tables(loaded_tables, (), ())
    converted = [schema.convert_table(table, options) for table in loaded_tables]
    raise_column_problems([problem for part in converted for problem in part.problems])
    return [part.table for part in converted]


def read_column(content, **options):
    return read_tables(content, **options)[0].get_columns()["v"]


def format_cells(cells):
    return "v,w\n" + "".join(f'"{cell}",x\n' for cell in cells)


@pytest.mark.parametrize("form", EQUIVALENT_FORMS)
def test_variant_gives_result_of_clean_file(command, frames, form):
    write_file("c.CSV", EQUIVALENT_FORMS[form](frames[1]))
    command.assert_matches_library(command.get_json("test", "a.csv", "c.CSV"), *frames)


@pytest.mark.parametrize("cause", REFUSED_FORMS)
def test_error_names_cause(command, frames, cause):
    write_file("c.csv", REFUSED_FORMS[cause](frames[1]))
    assert cause in command.get_error("test", "a.csv", "c.csv")


@pytest.mark.parametrize(
    "form",
    [
        "${}",
        "{} €",
        "EUR {}",
        "R$ {}",
        "{} kg",
        "{} m²",
        "{} km/h",
        "{}°C",
        "'{}",
        "np.float64({})",
    ],
)
def test_numbers_with_units_are_numbers(command, form):
    values = np.arange(20) * 1.25
    kind, column = read_column(format_cells(map(form.format, values)))
    assert (kind, column.tolist()) == ("number", values.tolist())


@pytest.mark.parametrize(
    ("content", "values"),
    [
        ("v\n1,5\n2,25\n3\n", [1.5, 2.25, 3]),
        ('v\n1\n""\n3\n', [1, np.nan, 3]),
        ("v\n1 234\n12 500\n3 000\n", [1234, 12500, 3000]),
        ("v;w\n1,234;a\n2,500;b\n", [1.234, 2.5]),
        ("v;w\n1.234;0,5\n987;1,5\n", [1234, 987]),
        ("v;w\n1.000;0,5\n987;1,5\n", [1000, 987]),
        ("v;w\n1.234;0.5\n987;1.5\n", [1.234, 987]),
        ("v,w\n1.234,a\n987,b\n", [1.234, 987]),
        ('v,w\n"1,234",0.5\n987,1.5\n', [1234, 987]),
        ("v,w\n" + "1,a\n" * 300 + "n/a,b\n", [1] * 300 + [np.nan]),
        (format_cells(["25%", "50 %", "-12.5%"]), [0.25, 0.5, -0.125]),
        (format_cells(["$1,200.50", "-$3", "$-4", "($5)", "0"]), [1200.5, -3, -4, -5, 0]),
        (format_cells(["₹1,23,456.50", "₹12"]), [123456.5, 12]),
        (format_cells(["R$ 123", "R$ 5"]), [123, 5]),
        (format_cells(["1.5", "inf", "-Infinity"]), [1.5, np.inf, -np.inf]),
        (format_cells(["06:00", "36:00:00", "2 days 12:00:00", "6:00 PM"]), [0.25, 1.5, 2.5, 0.75]),
        (format_cells(["-1 days +18:00:00", "-06:00:00"]), [-0.25, -0.25]),
        (format_cells(["1970-01-02T06:00:00+06:00", "1970-01-03 12:00"]), [1, 2.5]),
        (
            format_cells(["Fri, 02 Jan 1970 12:00:00 GMT", "Jan 3rd, 1970", "04JAN1970"]),
            [1.5, 2, 3],
        ),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_cell_values(command, content, values):
    np.testing.assert_array_equal(read_column(content)[1], values)


@pytest.mark.parametrize(
    ("content", "option", "choices"),
    [
        ('v,w\n"1,234",a\n987,b\n', "decimal", {"point": 1234, "comma": 1.234}),
        ("v;w\n1.234;a\n987;b\n", "decimal", {"point": 1.234, "comma": 1234}),
        ("v,w\n01/02/1970,a\n03/04/1970,b\n", "dates", {"day-first": 31, "month-first": 1}),
    ],
)
def test_ambiguous_cells_require_option(command, content, option, choices):
    remedy = " or ".join(f"--{option} {choice}" for choice in choices)
    with pytest.raises(DataError, match=f"data row 1 has .*; pass {remedy}"):
        read_column(content)
    write_file("d.csv", content + content.split("\n", 1)[1] * 9)
    for choice, value in choices.items():
        assert read_column(content, **{option: choice})[1][0] == value
        assert command.get_json("test", "d.csv", "d.csv", f"--{option}", choice)["sizes"] == [
            20,
            20,
        ]


@pytest.mark.parametrize(
    ("first", "second", "value"),
    [
        ("v\tw\n1.234\t2\n987\t3\n", "v\tw\n1.234\t0,5\n987\t3\n", 1234),
        ("v;w\n1.234;2\n987;3\n", "v;w\n1.234;2\n1.234.567;3\n", 1234),
        ("v,w\n01/02/1970,a\n03/04/1970,b\n", "v,w\n01/02/1970,a\n13/04/1970,b\n", 31),
    ],
)
def test_evidence_from_one_file_applies_to_all(command, first, second, value):
    assert [table.numeric_values[0, 0] for table in read_tables(first, second)] == [value, value]


def test_one_text_never_has_two_readings(command):
    with pytest.raises(DataError, match="two ways"):
        read_tables("v,w\n1.234,2\n987,3\n", "v;w\n1.234;0,5\n987;3\n")


def test_units_must_agree(command):
    with pytest.raises(DataError, match="is in '€', but an earlier file is in '\\$'"):
        read_tables(format_cells(["$1", "$2"]), format_cells(["€1", "€2"]))
    with pytest.raises(DataError, match=r"numbers in 'kb', but data row 3 has '1\.5 MB'"):
        read_tables(format_cells(["2.5 KB", "700 KB", "1.5 MB"]))


def test_percent_sign_in_one_file_is_noted(command, frames):
    reference, batch = (frame[["amount"]].assign(rate=frame.age / 100) for frame in frames)
    result = command.get_json(
        *command.write_pair(reference, batch.assign(rate=frames[1].age.map("{}%".format)))
    )
    assert not result["reject"]
    assert "y.csv writes 'rate' with '%'" in result["notes"][0]


def test_constant_ambiguous_date_is_read(command, frames):
    result = command.get_json(
        *command.write_pair(*(frame.assign(issued="3/4/21") for frame in frames))
    )
    assert (result["column_types"]["issued"], result["reject"]) == ("date", False)


@pytest.mark.parametrize(
    ("top", "row", "names"),
    [
        ("", "2024-01-31,x", ["0", "1"]),
        ("", "-0,25", ["0"]),
        ("", "0,1", ["0", "1"]),
        ("", "x,2022", ["0", "1"]),
        ("", "1.5 2.5", ["0", "1"]),
        ("", "$5,10%", ["0", "1"]),
        ("0,1\n", "0.5,0.25", ["0", "1"]),
        ("region,2022\n", "north,0.25", ["region", "2022"]),
        ("land,2022,2023\n", "x,5,7", ["land", "2022", "2023"]),
        ("land,2024-01,2024-02\n", "x,5,7", ["land", "2024-01", "2024-02"]),
        ('"two\nlines",w\n', "1,x", ["two\nlines", "w"]),
        ("Report, March\nv,w\n", "2024-01-31,x", ["v", "w"]),
        ("Report\n\nv\n", "x", ["v"]),
        ("v,w\n\n", "x,y", ["v", "w"]),
        ("v,w\n", "1.5,x|y;z", ["v", "w"]),
        ("v;\n", "1,5;", ["v"]),
        ("Monthly report\nv, w\n", "1.5, 2.5", ["v", "w"]),
        ("v w\n", "1,5 2,25", ["v", "w"]),
        ("home city\n", "New York", ["home city"]),
        ("net weight\n", "12.5 kg", ["net weight"]),
        ("address\n", "12 Main Street", ["address"]),
        ("created at\n", "2024-01-31 10:00", ["created at"]),
        ("a,a,a.1,a\n", "1,2,3,4", ["a", "a.2", "a.1", "a.3"]),
    ],
)
def test_header_is_detected(command, top, row, names):
    (table,) = read_tables(top + f"{row}\n" * 8)
    assert (list(table.kinds), len(table)) == (names, 8)


def test_spaces_and_tabs_align_columns(command):
    (table,) = read_tables("v   w\tz\n" + "1.5\t x  2\n3 \t\ty\t\t4\n" * 4)
    assert (list(table.kinds), table.numeric_values[:2].tolist()) == (
        ["v", "w", "z"],
        [[1.5, 2], [3, 4]],
    )


def test_header_options_override_detection(command):
    write_file("numbers.csv", "10,20\n" + "1,2\n3,5\n" * 10)
    write_file("words.csv", "red,cat\nblue,dog\n" * 10)
    result = command.get_json("test", "numbers.csv", "numbers.csv", "--header")
    assert (list(result["column_types"]), result["sizes"]) == (["10", "20"], [20, 20])
    result = command.get_json("test", "words.csv", "words.csv", "--no-header")
    assert (list(result["column_types"]), result["sizes"]) == (["0", "1"], [20, 20])


def test_delimiter_option(command, frames):
    for path, frame in zip(("x.csv", "y.csv"), frames, strict=True):
        frame.to_csv(path, sep="^", index=False)
    result = command.get_json("test", "x.csv", "y.csv", "--delimiter", "^")
    command.assert_matches_library(result, *frames)


@pytest.mark.parametrize("count", [1, 1500])
def test_words_above_numbers_are_neither_header_nor_categories(command, count):
    with pytest.raises(DataError, match="holds numbers, but data row 1 has 'unknown'"):
        read_column(format_cells(["unknown"] * count + [f"{value}.5" for value in range(30)]))


@pytest.mark.parametrize(
    "cells",
    [
        ["1_2", "3_4"],
        ["10.0.0.1", "10.0.0.2"],
        ["v1.2", "v1.3"],
        ["1.2.10", "1.2.11"],
        ["10115", "01234", "80331"],
        ["36 months", "60 months"] * 2,
        ["1.2", "1.10", "2.0.1"] * 2,
        ["1.6L", "2.5L", "2.0T"] * 2,
        ["0.7", "1.2", "<0.5"] * 2,
        [*map(str, range(400)), "1_0"],
        [*map(str, range(400)), "16a", "18b"],
        ["NA", "EU", "None", "-"],
    ],
    ids=lambda cells: cells[-1],
)
def test_codes_are_categories(command, cells):
    kind, column = read_column(format_cells(cells))
    assert (kind, column.categories) == ("category", list(dict.fromkeys(cells)))


def test_code_in_one_file_makes_categories_in_all(command):
    tables = read_tables(format_cells(range(10_000, 10_050)), format_cells(["01234", "10001"]))
    assert [table.kinds["v"] for table in tables] == ["category", "category"]


def test_underscore_among_decimals_is_not_a_number(command):
    with pytest.raises(DataError, match="data row 401 has '1_0'"):
        read_column(format_cells([*np.arange(400) / 2 + 0.25, "1_0"]))


@pytest.mark.parametrize("category", ["NA", "None"])
def test_category_that_resembles_missing_value_is_kept(command, category):
    rng = np.random.default_rng(0)
    reference, batch = (
        pd.DataFrame({"v": rng.choice([first, "EU", "APAC"], 100), "w": rng.normal(size=100)})
        for first in (category, None)
    )
    result = command.get_json(*command.write_pair(reference, batch))
    assert result["reject"]
    command.assert_matches_library(result, reference, batch)


def test_one_error_lists_every_column_and_its_advice_keeps_them(command, frames):
    batch, expected = frames[1].astype(object), frames[1].astype({"age": float})
    for row, name, text in ((3, "amount", "**"), (5, "score", "--"), (7, "born", "not known")):
        batch.loc[row, name], expected.loc[row, name] = text, None
    arguments = command.write_pair(frames[0], batch)
    message = command.get_error(*arguments)
    assert all(f"column {name!r} of y.csv" in message for name in ("amount", "score", "born"))
    advice = shlex.split(re.search(r"pass (--missing.*?)\. ", message)[1])
    command.assert_matches_library(command.get_json(*arguments, *advice), frames[0], expected)


def test_missing_option_applies_to_numbers_in_any_format(command, frames):
    frames[1].fillna({"score": -999}).to_csv("c.csv", index=False)
    frames[1].fillna({"score": -999}).to_parquet("c.parquet")
    for path in ("c.csv", "c.parquet"):
        result = command.get_json("test", "a.csv", path, "--missing", "-999")
        command.assert_matches_library(result, *frames)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_encoding_option(command, frames, encoding):
    for path, frame in zip(("x.csv", "y.csv"), frames, strict=True):
        frame.to_csv(path, index=False, encoding=encoding)
    for arguments in (
        f"x.csv y.csv --encoding {encoding}",
        f"a.csv y.csv --encoding y.csv={encoding}",
    ):
        command.assert_matches_library(command.get_json("test", *arguments.split()), *frames)


def test_empty_rows_are_missing_values_unless_skipped(command, frames):
    reference, complete_batch = (frame[["amount", "score"]] for frame in frames)
    batch = complete_batch.set_axis(range(1, 160, 2)).reindex(range(160))
    arguments = command.write_pair(reference, batch)
    result = command.get_json(*arguments)
    assert result["reject"]
    assert "Counted 80 empty rows of y.csv" in result["notes"][0]
    command.assert_matches_library(result, reference, batch)
    result = command.get_json(*arguments, "--empty-rows", "skip")
    command.assert_matches_library(result, reference, complete_batch)

    batch = complete_batch.reindex(range(95))
    result = command.get_json(*command.write_pair(reference, batch), "--empty-rows", "keep")
    command.assert_matches_library(result, reference, batch)


def test_empty_reference_column_gives_library_result(command, frames):
    reference, batch = frames[0].assign(comment=None), frames[1].assign(comment=["p", "q"] * 40)
    result = command.get_json(*command.write_pair(reference, batch))
    assert result["reject"]
    command.assert_matches_library(result, reference, batch)


def test_row_of_several_megabytes_is_read(command):
    (table,) = read_tables(format_cells(["x" * 2_500_000, "y", "z"] * 2))
    assert list(map(len, table.get_categories()["v"])) == [2_500_000, 1, 1]


@pytest.mark.parametrize("name", ["amount", "city"])
def test_blank_line_in_single_column_is_missing_value(command, frames, name):
    reference, batch = (frame[[name]] for frame in frames)
    batch = batch.set_axis(range(1, 160, 2)).reindex(range(160))
    arguments = command.write_pair(reference, batch)
    write_file("y.csv", format_csv(batch).replace('""', ""))  # as Polars and databases write it
    result = command.get_json(*arguments)
    assert result["reject"]
    command.assert_matches_library(result, reference, batch)


@pytest.mark.parametrize(
    ("reference_cells", "batch_cells", "marker_value"),
    [
        (["16a", "01", "NA"], ["01", "NA"], "NA"),
        (["01", "02", "NA"], ["16a", "01", "NA"], None),
        (["TRUE", "FALSE", "NA"], ["NA"], None),
    ],
)
def test_marker_has_one_meaning_in_all_files(command, reference_cells, batch_cells, marker_value):
    frames = [
        pd.DataFrame({"v": np.random.default_rng(0).choice(cells, 60)})
        for cells in (reference_cells, batch_cells)
    ]
    result = command.get_json(*command.write_pair(*frames))
    command.assert_matches_library(
        result, *(frame.replace({"NA": marker_value}) for frame in frames)
    )
