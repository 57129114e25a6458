"""Messages keep the options that they name separate from the rest of their text."""

import copy
import pickle

import pytest

from mmdkit._messages import Message, Option, format_names


def format_flag(option):
    return f"--{option.name}"


@pytest.mark.parametrize(
    ("option", "expected"),
    [
        (Option("alpha"), "alpha"),
        (Option("alpha", 0.05), "alpha=0.05"),
        (Option("block_size", None), "block_size=None"),
        (Option("block_size", "auto"), 'block_size="auto"'),
    ],
)
def test_option_formats_as_keyword_argument(option, expected):
    assert Message(t"{option}") == expected


def test_interpolations_format_as_in_f_string():
    name, count = "città", 12345.678
    assert Message(t"{name!r} {name!a} {count:,.1f}") == f"{name!r} {name!a} {count:,.1f}"


def test_user_text_is_never_formatted_as_option():
    column_name = "alpha=0.05"
    message = Message(t"{column_name} exceeds {Option('alpha', 0.05)}")
    assert message.format_options(format_flag) == "alpha=0.05 exceeds --alpha"
    assert Message("{alpha} alpha=0.05").format_options(format_flag) == "{alpha} alpha=0.05"


def test_nested_messages_and_templates_keep_options():
    template = t"pass {Option('scale', False)}"
    message = Message(t"{Message(template)}, or {template}")
    assert message == "pass scale=False, or pass scale=False"
    assert Message(message).format_options(format_flag) == "pass --scale, or pass --scale"


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))])
def test_copy_keeps_options(clone):
    message = clone(Message(t"raise {Option('n_resamples')}"))
    assert message == "raise n_resamples"
    assert message.format_options(format_flag) == "raise --n_resamples"


@pytest.mark.parametrize(
    ("names", "expected"),
    [([], ""), (["a", 1], "'a', 1"), (["a", "b", "c"], "'a', 'b' and 1 more")],
)
def test_format_names_truncates_at_max_count(names, expected):
    assert format_names(names, max_count=2) == expected
