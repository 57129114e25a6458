"""The command's study designs give the library's result, or an error that names the cause."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import mmdkit as mk

OPTIONS = {"rng": 0, "n_resamples": 199}
FILES = ("test", "x.csv", "y.csv")
INDEPENDENCE = ("independence", "x.csv", "--x", "amount", "--y", "score")
VALUE_NAMES = ["amount", "score"]


def generate_visits(seed, row_count=120):
    rng = np.random.default_rng(seed)
    users = rng.permutation(np.arange(row_count) % 30)
    amount, score = rng.normal(size=(2, 30))[:, users] + rng.normal(size=(2, row_count))
    return pd.DataFrame(
        {
            "amount": amount.round(3),
            "score": score.round(3),
            "user": [f"u{user + 30 * seed}" for user in users],
            "city": rng.choice(["Oslo", "Lima", "Pune"], row_count),
            "heat": rng.normal(size=row_count).round(3),
            "count": rng.integers(0, 4, row_count),
        }
    )


@pytest.fixture
def visits(command):
    frames = generate_visits(0), generate_visits(1)
    command.write_pair(*frames)
    return frames


def assert_same_test(result, expected):
    assert result["statistic"] == pytest.approx(expected.statistic, rel=1e-9)
    assert result["pvalue"] == pytest.approx(expected.pvalue, rel=1e-6)
    expected = expected.to_dict()
    for key in ("sizes", "design", "method", "level", "effective_sizes"):
        assert result[key] == expected[key], key


DESIGNS = [
    ("groups", "user", {}),
    ("given", "city", {}),
    ("given", "heat", {}),
    ("weights", "count", {"weight_type": "frequency"}),
    ("weights", "count", {"weight_type": "importance"}),
]


def list_flags(option, name, others):
    return [f"--{option}", name, *(f"--weight-type={value}" for value in others.values())]


@pytest.mark.parametrize(("option", "name", "others"), DESIGNS)
def test_two_sample_design_matches_library(command, visits, option, name, others):
    x, y = (frame[[*VALUE_NAMES, name]] for frame in visits)
    result = command.get_json(*command.write_pair(x, y), *list_flags(option, name, others))
    arguments = {option: (x[name], y[name]), **others, **OPTIONS}
    assert_same_test(result, mk.mmd_test(x[VALUE_NAMES], y[VALUE_NAMES], **arguments))
    assert list(result["column_types"]) == VALUE_NAMES
    assert list(result["design_columns"][option]) == [name]


@pytest.mark.parametrize(("option", "name", "others"), DESIGNS)
def test_independence_design_matches_library(command, visits, option, name, others):
    frame = visits[0]
    result = command.get_json(*INDEPENDENCE, *list_flags(option, name, others))
    arguments = {option: frame[name], **others, **OPTIONS}
    assert_same_test(result, mk.hsic_test(frame.amount, frame.score, **arguments))
    assert list(result["design_columns"][option]) == [name]


def test_methods_match_library(command, visits):
    x, y = (frame[VALUE_NAMES] for frame in visits)
    result = command.get_json(*FILES, "--columns", "amount,score", "--method", "learned")
    assert_same_test(result, mk.mmd_test(x, y, method="learned", **OPTIONS))
    result = command.get_json(*INDEPENDENCE, "--method", "aggregate")
    assert_same_test(result, mk.hsic_test(x.amount, x.score, method="aggregate", **OPTIONS))


def test_paired_files_match_by_order_or_by_identifier(command):
    rng = np.random.default_rng(0)
    before = pd.DataFrame({"patient_id": np.arange(60) + 1000, "level": rng.normal(0, 5, 60)})
    after = before.assign(level=before.level + rng.normal(0.5, 0.3, 60))
    assert not command.get_json(*command.write_pair(before, after))["reject"]
    result = command.get_json(*FILES, "--paired")
    assert (result["reject"], list(result["left_out"])) == (True, ["patient_id"])

    command.write_pair(before, after.sample(frac=1, random_state=0))
    assert "pass --groups patient_id" in command.get_error(*FILES, "--paired")
    result = command.get_json(*FILES, "--paired", "--groups", "patient_id")
    assert (result["reject"], result["left_out"]) == (True, {})

    command.write_pair(before, after.drop(index=3))
    assert "x.csv has 60 and y.csv has 59" in command.get_error(*FILES, "--paired")
    error = command.get_error(*FILES, "--paired", "--groups", "patient_id")
    assert "'patient_id' in data row 4 of x.csv is not in the other file" in error


def test_identifiers_match_across_formats(command):
    frame = pd.DataFrame({"user": np.arange(40) * 7 + 2**60, "value": np.arange(40) * 17 % 40 / 3})
    frame.to_parquet("x.parquet")
    frame.assign(value=frame.value + 0.5).iloc[::-1].to_csv("y.csv", index=False)
    result = command.get_json("test", "x.parquet", "y.csv", "--paired", "--groups", "USER")
    assert (result["reject"], result["effective_sizes"]) == (True, [40, 40])


def test_change_in_mix_alone_is_not_drift_given_the_segment(command):
    rng, frames = np.random.default_rng(0), []
    for fraction in (0.2, 0.8):
        is_member = rng.random(150) < fraction
        spend = np.where(rng.random(150) < 0.1, np.nan, 3 * is_member + rng.normal(size=150))
        frames.append({"segment": np.where(is_member, "member", None), "spend": spend})
    assert command.get_json(*command.write_pair(*frames), "--ignore", "segment")["reject"]
    assert not command.get_json(*FILES, "--given", "segment")["reject"]


def test_integers_in_given_have_two_readings(command):
    rng = np.random.default_rng(0)
    income, amount = rng.integers(3000, size=200), rng.normal(size=200)
    frame = pd.DataFrame({"amount": amount, "score": amount + rng.normal(size=200)})
    frame.assign(income=income, store_id=income).to_csv("x.csv", index=False)
    error = command.get_error(*INDEPENDENCE, "--given", "income")
    assert "pass --numeric income or --categorical income" in error
    result = command.get_json(*INDEPENDENCE, "--given", "income", "--numeric", "income")
    assert (result["reject"], result["method"]) == (True, "regression")
    for flags in (["income", "--categorical", "income"], ["store_id"]):
        result = command.get_json(*INDEPENDENCE, "--given", *flags)
        assert result["design_columns"] == {"given": {flags[0]: "category"}}
        assert (result["level"], result["unmatched_fraction"] > 0.8) == ("exact", True)


def test_too_few_groups_is_inconclusive(command, visits):
    for arguments in (INDEPENDENCE, (*FILES, "--columns", "amount")):
        frames = (frame.assign(site=frame.city + str(index)) for index, frame in enumerate(visits))
        command.write_pair(*frames)
        status, stdout, _ = command.run_seeded(*arguments, "--groups", "site")
        assert (status, "inconclusive" in stdout, "groups: 'site'" in stdout) == (3, True, True)


def test_doubtful_column_cannot_decide_the_verdict(command, visits):
    frames = (frame.assign(batch_id=np.arange(120) % 3 + 9 * k) for k, frame in enumerate(visits))
    error = command.get_error(*command.write_pair(*frames), "--groups", "user")
    assert "pass --keep batch_id or --ignore batch_id" in error


def test_one_batch_without_the_column_does_not_stop_the_others(command, visits):
    visits[1].drop(columns="user").to_csv("z.csv", index=False)
    status, stdout, stderr = command.run_seeded(
        "test", "x.csv", "z.csv", "y.csv", "--groups", "user"
    )
    assert (status, stdout.startswith("y.csv: MMD test")) == (2, True)
    assert "--groups names 'user', which z.csv lacks" in stderr


@pytest.mark.parametrize(
    ("column", "value", "flags", "expected"),
    [
        ("user", None, ["--groups", "user"], "is missing"),
        ("heat", np.inf, ["--given", "heat"], "is infinite"),
        ("count", None, ["--weights", "count", "--weight-type", "importance"], "is missing"),
        ("count", -1, ["--weights", "count", "--weight-type", "importance"], "is -1, but"),
        ("count", 1.5, ["--weights", "count", "--weight-type", "frequency"], "is 1.5, but"),
    ],
)
def test_invalid_cell_is_located(command, visits, column, value, flags, expected):
    frame = visits[1].astype({column: object})
    frame.loc[6, column] = value
    command.write_pair(visits[0], frame)
    independence = ("independence", "x.csv", "y.csv", *INDEPENDENCE[2:])
    for arguments in ((*FILES, "--columns", "amount"), independence):
        error = command.get_error(*arguments, *flags)
        assert f"{flags[0]} {column!r} in data row 7 of y.csv {expected}" in error


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ((*FILES, "--weights", "count"), "--weight-type frequency if"),
        ((*FILES, "--weights", "count,heat"), "--weights must name one column, got 2"),
        ((*FILES, "--weights", "city", "--weight-type", "frequency"), "must hold numbers"),
        ((*FILES, "--groups", "usr"), "--groups names 'usr', which x.csv lacks"),
        ((*FILES, "--groups", "user", "--keep", "user"), "--groups and --keep both name 'user'"),
        ((*FILES, "--groups", "user", "--min-effect", 0.1), "--min-effect is an option of the"),
        ((*FILES, "--paired", "--given", "city"), "omit --given"),
        ((*FILES, "--given", "amount,score,user,city,heat,count"), "no column is left"),
        ((*INDEPENDENCE, "--given", "score"), "--given and --y both name 'score'"),
        ((*INDEPENDENCE, "--given", "heat", "--groups", "user"), "omit --groups"),
        ((*INDEPENDENCE, "--given", "city", "--tolerance", 0.1), "--tolerance applies only"),
        ((*INDEPENDENCE, "--groups", "user", "--block-size", 5), "--block-size 5 permutes"),
        ((*INDEPENDENCE, "--groups", "user", "--method", "aggregate"), "--method aggregate"),
        ((*INDEPENDENCE, "--weight-type", "frequency"), "--weight-type needs --weights"),
        ((*INDEPENDENCE, "--paired"), "unrecognized arguments: --paired"),
    ],
)
def test_invalid_options_are_named_as_flags(command, visits, arguments, expected):
    assert expected in command.get_error(*arguments)


def test_saved_detector_refuses_a_design(command, visits):
    command.run_seeded("fit", "x.csv", "--output", "x.mmdkit")
    error = command.get_error("test", "x.mmdkit", "y.csv", "--groups", "user")
    assert "--groups needs the reference's data file" in error


def test_report_states_the_design(command, visits):
    visits[0].rename(columns={"heat": "<heat>"}).to_csv("x.csv", index=False)
    command.run_seeded(*INDEPENDENCE, "--given", "<heat>,city", "--report", "report.html")
    page = Path("report.html").read_text()
    assert "<th>Design</th><td>given</td>" in page
    assert "&#39;&lt;heat&gt;&#39; (number), &#39;city&#39; (category)" in page


def test_paired_files_with_a_shuffled_index_are_refused(command):
    before = pd.DataFrame({"level": np.random.default_rng(0).normal(0, 5, 60)})
    command.write_pair(before, before)
    before.to_csv("x.csv")
    (before + 0.5).to_csv("y.csv")
    assert command.get_json(*FILES, "--paired")["reject"]
    (before + 0.5).sample(frac=1, random_state=0).to_csv("y.csv")
    assert "different orders; pass --groups" in command.get_error(*FILES, "--paired")


def test_values_of_a_count_table_are_not_left_out_as_identifiers(command):
    table = pd.DataFrame({"score": np.arange(1, 11), "plan": "free", "n": 5 + 30 * np.arange(10)})
    command.write_pair(table, table.assign(n=table.n.to_numpy()[::-1]))
    arguments = (*FILES, "--weights", "n", "--weight-type", "frequency")
    assert "--keep score" in command.get_error(*arguments)
    assert command.get_json(*arguments, "--keep", "score")["reject"]


def test_count_table_may_have_fewer_than_four_rows(command):
    reference, batch = ({"vote": ["yes", "no"], "count": x} for x in ([300, 100], [200, 200]))
    options = "--weights", "count", "--weight-type", "frequency"
    assert command.get_json(*command.write_pair(reference, batch), *options)["reject"]
    Path("x.csv").write_text("vote,region,count\nyes,north,300\nno,north,100\nno,south,200\n")
    assert command.get_json("independence", "x.csv", "--x", "vote", "--y", "region", *options)[
        "reject"
    ]
