"""Memory limits, leaks, out-of-range options and the side effects of an import."""

import pytest

from runtime.launcher import requires_linux, run_program

pytestmark = requires_linux


@pytest.mark.parametrize(
    ("call_name", "n_threads", "pool_state"),
    [
        ("wide_rows", 2, "absent"),
        ("wide_rows", 4, "started"),
        ("wide_rows", 4, "forked"),
        ("stored_matrices", 16, "absent"),
        ("detector", 2, "absent"),
    ],
)
def test_address_space_limit_raises_memory_error(call_name, n_threads, pool_state):
    # Each thread that has run reserves a malloc arena, in which no later limit applies.
    environment = {} if pool_state == "absent" else {"MALLOC_ARENA_MAX": "1"}
    run_program("resources", "sweep_memory_limits", call_name, n_threads, pool_state, **environment)


def test_out_of_range_options_raise_before_any_computation():
    run_program("resources", "pass_out_of_range_options")


def test_small_calls_do_not_leak_memory():
    run_program("resources", "repeat_small_calls")


def test_import_has_no_side_effects_and_loads_only_numpy():
    run_program("first_import", "import_mmdkit")
