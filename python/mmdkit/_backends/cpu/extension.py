"""Loads the compiled core for the fastest instruction set that this CPU supports."""

import importlib
import importlib.util
import os
from typing import TYPE_CHECKING

from ... import _native


def _has_module(name: str) -> bool:
    return importlib.util.find_spec(f"{_native.__name__}.{name}") is not None


if not _has_module("_cpu"):
    raise ImportError(
        f"mmdkit has no compiled core for this Python in {_native.__path__[0]}; "
        "install the package with pip rather than importing its source directory"
    )

from ..._native import _cpu  # noqa: E402

SUPPORTED_ISAS = [isa for isa in _cpu.list_supported_isas() if _has_module(f"_core_{isa}")]
if not SUPPORTED_ISAS:
    raise ImportError("this build of mmdkit has no core that this CPU supports; reinstall it")
ACTIVE_ISA = os.environ.get("MMDKIT_ISA", "").lower() or SUPPORTED_ISAS[-1]
if ACTIVE_ISA not in SUPPORTED_ISAS:
    raise ImportError(
        f"MMDKIT_ISA={ACTIVE_ISA!r} is not supported by this CPU and build; unset it or choose "
        f"one of {', '.join(SUPPORTED_ISAS)}"
    )

if TYPE_CHECKING:
    from ..._native import _core_baseline as core
else:
    core = importlib.import_module(f"{_native.__name__}._core_{ACTIVE_ISA}")

__all__ = ["ACTIVE_ISA", "SUPPORTED_ISAS", "core"]
