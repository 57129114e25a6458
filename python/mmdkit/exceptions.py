"""The errors and warnings of mmdkit. Every error is a `ValueError`, every warning a `UserWarning`.

An error's fields hold the facts of its message, so that no program needs to parse the text. A field
that does not apply is None.
"""

from string.templatelib import Template

from ._messages import Message

__all__ = [
    "AutocorrelationWarning",
    "ColumnMismatchError",
    "DataError",
    "DeviceWarning",
    "DroppedRowsWarning",
    "FileFormatError",
    "InconclusiveWarning",
    "InfiniteValueError",
    "KernelError",
    "MissingValueError",
    "MmdkitError",
    "MmdkitWarning",
    "NumericRangeError",
    "OptionError",
    "OverlapWarning",
    "SampleSizeError",
]


class MmdkitError(ValueError):
    """The base class of the errors for invalid input."""

    def __init__(self, message: str | Template) -> None:
        self.message = Message(message)
        super().__init__(str(self.message))


class OptionError(MmdkitError):
    """The keyword argument `option` has an invalid `value`, or one that another option excludes."""

    def __init__(
        self, message: str | Template, *, option: str | None = None, value: object = None
    ) -> None:
        super().__init__(message)
        self.option, self.value = option, value


class DataError(MmdkitError):
    """The data in `argument` is invalid, at `row` (counted from 0) and `column`."""

    def __init__(
        self,
        message: str | Template,
        *,
        argument: str | None = None,
        row: int | None = None,
        column: str | int | None = None,
    ) -> None:
        super().__init__(message)
        self.argument, self.row, self.column = argument, row, column


class MissingValueError(DataError):
    """The data has a missing value."""


class InfiniteValueError(DataError):
    """The data has an infinite value."""


class SampleSizeError(DataError):
    """The data has too few or too many rows, or paired variables differ in length."""


class ColumnMismatchError(DataError):
    """The samples differ in the number, names or types of their columns."""


class NumericRangeError(DataError):
    """The values are too large, too small or too close together for floating-point arithmetic."""


class KernelError(MmdkitError):
    """The kernel does not support the data or the operation."""


class FileFormatError(MmdkitError):
    """The file at `path` is damaged or has an unsupported format."""

    def __init__(self, message: str | Template, *, path: str | None = None) -> None:
        super().__init__(message)
        self.path = path


class MmdkitWarning(UserWarning):
    """The base class of the warnings."""


class DroppedRowsWarning(MmdkitWarning):
    """`nan_policy="omit"` dropped rows in a function whose result cannot count them."""


class InconclusiveWarning(MmdkitWarning):
    """The test could not have rejected, whatever the data; see the result's `notes`."""


class OverlapWarning(MmdkitWarning):
    """Importance weights have a small `effective_size`, or miss part of the target.

    `unsupported_fraction` of the target rows resemble no source row.
    """

    def __init__(
        self,
        message: str,
        effective_size: float | None = None,
        unsupported_fraction: float | None = None,
    ) -> None:
        super().__init__(message)
        self.effective_size, self.unsupported_fraction = effective_size, unsupported_fraction


class AutocorrelationWarning(MmdkitWarning):
    """The rows are more autocorrelated than the null distribution allows for."""


class DeviceWarning(MmdkitWarning):
    """A GPU failed its check against the CPU core, which now computes in its place."""
