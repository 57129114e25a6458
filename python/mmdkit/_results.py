"""The result classes of the tests and of the interval estimates."""

import math
import warnings
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple

from ._display import Displayable, Summary, TextTable, format_lines, get_status
from ._io import FilePath
from ._kernels.base import Kernel
from ._messages import Message, format_names
from ._types import FloatArray
from .exceptions import InconclusiveWarning
lazy from ._plots.results import plot_null
lazy from ._report.page import write_report

if TYPE_CHECKING:
    from matplotlib.axes import Axes

type Level = Literal["exact", "conservative", "approximate"]

INCONCLUSIVE_CONCLUSION = (
    "inconclusive, too little independent data or too few draws to reach alpha"
)
NEGATIVE_ESTIMATE_NOTE = (
    "The estimate is unbiased, so it can be negative when the true value is near 0."
)


class _Wording(NamedTuple):
    title: str
    rejected: str
    not_rejected: str


_WORDINGS = frozendict(
    mmd=_Wording("MMD test", "the samples differ", "no evidence that the samples differ"),
    hsic=_Wording("HSIC test", "the variables are dependent", "no evidence of dependence"),
    relative=_Wording(
        "Relative test", "b is closer to the reference", "no evidence that b is closer"
    ),
)
# By method where that has its own statistic, and otherwise by test.
_STATISTIC_NAMES = frozendict(
    mmd="MMD^2",
    hsic="HSIC",
    relative="MMD^2 of a minus that of b",
    learned="-log of the adjusted p-value",
    fuse="fused statistic",
    regression="standardized residual covariance",
    aggregate="-log of the smallest p-value",
)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class TestResult(Displayable):
    """The outcome of a hypothesis test. It is true if the test rejects.

    Attributes
    ----------
    test : {"mmd", "hsic", "relative"}
        The kind of test.
    statistic, pvalue, alpha : float
        The p-value is never 0.
    reject : bool
        Whether the p-value is at most `alpha`.
    inconclusive : bool
        Whether no data of this size and order could have reached `alpha`. `notes` says why.
    threshold : float
        The test rejects when the statistic exceeds this; infinite if no value could.
    null_distribution : numpy.ndarray or None
        The statistic's draws under the null hypothesis; None for a method that makes none.
    method : str
        The method that ran, never "auto".
    level : {"exact", "conservative", "approximate"}
        "exact": the probability of a false rejection is at most alpha, at any sample size.
        "conservative": the same, from a bound, so far lower in practice. "approximate": about
        alpha, given enough data.
    kernel : Kernel or pair of Kernel
        With its bandwidth set. For HSIC, the kernels of x and y.
    seed : int or None
        Pass it as ``rng`` to repeat the test bit for bit.
    sizes, dropped : tuple of int
        Per sample, the rows used and the rows dropped for missing values.
    block_size : int or None
        The length of the blocks of consecutive rows that were permuted.
    scaled : bool
        Whether the columns were standardized. The kernel's bandwidth is then in those units.
    design : tuple of str
        The parts of the study design, among "groups", "paired", "given", "frequency weights" and
        "importance weights". Empty for independent rows.
    effective_sizes : tuple of float
        With a design, each sample's number of independent units: groups, pairs or rows, and for
        importance weights (sum w)² / sum w².
    unmatched_fraction : float or None
        With `given`, the fraction of the rows whose context occurs in only one sample. They carry
        no evidence. For HSIC with categories, of the rows that are alone in their context.
    evidence_columns : tuple
        If method="learned" rejects, the columns that carried the evidence. Otherwise empty.
    notes : tuple of str
        What the test did about the data, such as duplicates, and why it is inconclusive if it is.
    verdict : str
        The decision, in one line.

    Examples
    --------
    >>> import mmdkit as mk
    >>> mk.mmd_test([0, 1, 2, 3], [10, 11, 12, 13]).verdict
    'MMD test: the samples differ (p = 0.0286 <= alpha = 0.05)'
    """

    __test__: ClassVar[bool] = False  # keeps pytest from collecting it

    test: str
    statistic: float
    pvalue: float
    alpha: float
    threshold: float
    null_distribution: FloatArray | None
    method: str
    level: Level
    kernel: Kernel | tuple[Kernel, Kernel]
    seed: int | None
    sizes: tuple[int, ...]
    dropped: tuple[int, ...] = ()
    block_size: int | None = None
    scaled: bool = False
    design: tuple[str, ...] = ()
    effective_sizes: tuple[float, ...] = ()
    unmatched_fraction: float | None = None
    evidence_columns: tuple[str | int, ...] = ()
    notes: tuple[Message, ...] = ()

    @property
    def reject(self) -> bool:
        return self.pvalue <= self.alpha

    @property
    def inconclusive(self) -> bool:
        return math.isinf(self.threshold) and self.pvalue > self.alpha

    def __bool__(self) -> bool:
        return self.reject

    @property
    def exact_level(self) -> bool:
        """Whether the false rejection rate is at most alpha at any sample size."""
        return self.level != "approximate"

    @property
    def statistic_name(self) -> str:
        return _STATISTIC_NAMES.get(self.method) or _STATISTIC_NAMES[self.test]

    @property
    def verdict(self) -> str:
        return f"{self._format_conclusion()} ({self._format_evidence()})"

    def to_dict(self) -> dict[str, Any]:
        """Convert the result to values that `json.dumps` accepts.

        Returns
        -------
        dict
            The attributes. The null draws are counted under "draws", not listed.

        Examples
        --------
        >>> import mmdkit as mk
        >>> mk.mmd_test([0, 1, 2, 3], [10, 11, 12, 13]).to_dict()["draws"]
        70
        """
        return {
            "test": self.test,
            "statistic": self.statistic,
            "pvalue": self.pvalue,
            "alpha": self.alpha,
            "reject": self.reject,
            "inconclusive": self.inconclusive,
            "threshold": self.threshold if math.isfinite(self.threshold) else None,
            "method": self.method,
            "level": self.level,
            "draws": 0 if self.null_distribution is None else len(self.null_distribution),
            "kernel": repr(self.kernel),
            "seed": self.seed,
            "sizes": list(self.sizes),
            "dropped": list(self.dropped),
            "block_size": self.block_size,
            "scaled": self.scaled,
            "design": list(self.design),
            "effective_sizes": list(self.effective_sizes),
            "unmatched_fraction": self.unmatched_fraction,
            "evidence_columns": [str(name) for name in self.evidence_columns],
            "notes": [str(note) for note in self.notes],
        }

    def plot(self, ax: Axes | None = None) -> Axes:
        """Plots the null distribution, the threshold and the observed statistic.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            By default, the axes of a new figure.

        Returns
        -------
        matplotlib.axes.Axes
            The axes that hold the plot.

        Raises
        ------
        ImportError
            If Matplotlib is not installed.

        Examples
        --------
        >>> import mmdkit as mk
        >>> axes = mk.mmd_test([0, 1, 2, 3], [10, 11, 12, 13]).plot()
        """
        return plot_null(self, ax)

    def save_report(self, path: FilePath) -> None:
        """Writes one HTML page that has no script and loads nothing.

        The page shows the verdict, the notes and the null distribution. For a `DriftResult` it
        also compares each column of the reference and the batch.

        Parameters
        ----------
        path : str or os.PathLike
            The file to create or replace, atomically.

        Returns
        -------
        None

        Raises
        ------
        ImportError
            If Jinja2 or Matplotlib, which the ``plot`` extra installs, is missing.
        OSError
            If the file cannot be written.

        Examples
        --------
        >>> import os, tempfile, numpy as np, mmdkit as mk
        >>> x, y = np.random.default_rng(0).normal(size=(2, 50, 2))
        >>> with tempfile.TemporaryDirectory() as directory:
        ...     mk.mmd_test(x, y, rng=0).save_report(f"{directory}/report.html")
        ...     os.listdir(directory)
        ['report.html']
        """
        write_report(self, path)

    def _build_summary(self) -> Summary:
        status = get_status(self.reject, self.inconclusive)
        return Summary(self.verdict, status, self._list_details())

    def _format_conclusion(self) -> str:
        wording = _WORDINGS[self.test]
        if self.inconclusive:
            return f"{wording.title}: {INCONCLUSIVE_CONCLUSION}"
        return f"{wording.title}: {wording.rejected if self.reject else wording.not_rejected}"

    def _format_evidence(self) -> str:
        relation = "<=" if self.pvalue <= self.alpha else ">"
        return f"p = {self.pvalue:.3g} {relation} alpha = {self.alpha:g}"

    def _format_details(self) -> list[str]:
        return format_lines(self._list_details())

    def _list_details(self) -> list[str | TextTable]:
        settings = [self.method, f"{self.level} level"]
        if self.null_distribution is not None:
            unit = "reference periods" if self.method == "periods" else "draws"
            settings.append(f"{len(self.null_distribution):,} {unit}")
        if self.block_size is not None:
            settings.append(f"blocks of {self.block_size:,} rows")
        if self.seed is not None:
            settings.append(f"seed {self.seed}")
        sizes = " and ".join(f"{size:,}" for size in self.sizes)
        lines = [
            f"{self.statistic_name} = {self.statistic:.4g}, threshold {self.threshold:.4g}, "
            f"on {sizes} rows",
            f"method: {', '.join(settings)}",
            f"kernel: {self.kernel!r}{', on standardized columns' * self.scaled}",
        ]
        if self.design:
            effective_sizes = " and ".join(f"{size:,.0f}" for size in self.effective_sizes)
            suffix = f"; {effective_sizes} independent units" if effective_sizes else ""
            lines.append(f"design: {', '.join(self.design)}{suffix}")
        if self.evidence_columns:
            lines.append(f"evidence in columns: {format_names(self.evidence_columns)}")
        if any(self.dropped):
            lines.append(f"dropped for missing values: {' and '.join(map(str, self.dropped))} rows")
        if self.statistic < 0 and self.statistic_name in ("MMD^2", "HSIC"):
            lines.append(NEGATIVE_ESTIMATE_NOTE)
        return [*lines, *self.notes]


def warn_if_inconclusive(result: TestResult) -> None:
    """Warns the caller of the public function that calls this."""
    if result.inconclusive:
        message = " ".join([f"{result.verdict}.", *result.notes])
        warnings.warn(message, InconclusiveWarning, stacklevel=3)


@dataclass(frozen=True, kw_only=True)
class Interval:
    """An unbiased estimate of MMD² with a confidence interval.

    Attributes
    ----------
    estimate, low, high, confidence : float
        The interval from `low` to `high` covers MMD² with probability `confidence`.
    method : str
        "normal", "mcdiarmid" or "bernstein".
    kernel : Kernel
        With its bandwidth set.
    standard_error : float or None
        None for the distribution-free methods.
    seed : int or None
        Pass it as ``rng`` to repeat a distribution-free interval.
    dropped : tuple of int
        Per sample, the rows dropped for missing values.
    scaled : bool
        Whether the columns were standardized. The kernel's bandwidth is then in those units.
    design : tuple of str
        The parts of the study design, among "groups" and "paired".
    notes : tuple of str
        Why the interval was widened, if it was.

    Examples
    --------
    >>> import mmdkit as mk
    >>> interval = mk.mmd_interval([0, 1, 3, 7], [2, 4, 5, 11])
    >>> interval.low < interval.estimate < interval.high
    True
    """

    estimate: float
    low: float
    high: float
    confidence: float
    method: str
    kernel: Kernel
    standard_error: float | None = None
    seed: int | None = None
    dropped: tuple[int, ...] = ()
    scaled: bool = False
    design: tuple[str, ...] = ()
    notes: tuple[Message, ...] = ()

    def to_dict(self) -> dict[str, Any]:
        """Convert the interval to values that `json.dumps` accepts.

        Returns
        -------
        dict
            The attributes, with the kernel as text.

        Examples
        --------
        >>> import mmdkit as mk
        >>> mk.mmd_interval([0, 1, 3, 7], [2, 4, 5, 11]).to_dict()["confidence"]
        0.95
        """
        return vars(self) | {
            "kernel": repr(self.kernel),
            "dropped": list(self.dropped),
            "design": list(self.design),
            "notes": [str(note) for note in self.notes],
        }
