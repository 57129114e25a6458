"""Reports the configuration of this installation."""

from ..._version import __version__
from .extension import ACTIVE_ISA, SUPPORTED_ISAS, core
from .thread_limits import get_default_thread_count


def show_config() -> None:
    """Print the version, the instruction set in use and the default number of threads.

    The environment variable ``MMDKIT_ISA``, read at import, selects another supported instruction
    set. ``OMP_NUM_THREADS`` and a container's CPU quota limit the default number of threads.

    Returns
    -------
    None
        The three lines go to standard output.

    Examples
    --------
    >>> import mmdkit as mk
    >>> mk.show_config()  # doctest: +ELLIPSIS
    mmdkit ...
    instruction set: ...
    threads: ...
    """
    supported = ", ".join(SUPPORTED_ISAS)
    runtime = "OpenMP" if core.has_openmp() else "std::thread"
    print(f"mmdkit {__version__}")
    print(f"instruction set: {ACTIVE_ISA} ({core.VECTOR_BITS}-bit; can run: {supported})")
    print(f"threads: {get_default_thread_count()} ({runtime})")
