"""The execution options of one public call."""

from .._data.options import check_count
from .._types import Client
from ..exceptions import OptionError
from .progress import ProgressBar

MAX_THREADS = 1024


class ExecutionContext:
    """Validated `n_threads`, `progress` and `client` arguments."""

    def __init__(
        self, n_threads: int | None = None, progress: bool | None = None, client: Client = None
    ) -> None:
        if n_threads is not None:
            n_threads = check_count("n_threads", n_threads, 1, MAX_THREADS)
        if client is not None and not hasattr(client, "scheduler_info"):
            raise OptionError(
                f"client must be a dask.distributed.Client, not {client!r}",
                option="client",
                value=client,
            )
        self.n_threads = n_threads
        self.client = client
        self.progress = ProgressBar(progress)
