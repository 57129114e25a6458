"""SIGINT stops every long call, and does not affect the next one."""

import pytest

from runtime.launcher import requires_linux, requires_torch, run_program

pytestmark = requires_linux


@pytest.mark.parametrize(
    "scenario",
    [
        "interrupt_estimates",
        "interrupt_mmd_tests",
        "interrupt_hsic_tests",
        "interrupt_scores",
        "interrupt_detectors",
        pytest.param("interrupt_losses", marks=requires_torch),
    ],
)
def test_sigint_raises_keyboard_interrupt(scenario):
    run_program("interrupts", scenario)


def test_interrupted_update_adds_no_rows():
    run_program("interrupts", "interrupt_online_update")
