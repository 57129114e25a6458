"""The base class of both detectors: a reference, execution options, saving and pickling."""

import abc
import os
from collections.abc import Callable
from typing import Any, ClassVar, Self

from .._backends.dispatch import create_backend
from .._backends.protocol import Backend
from .._io import FilePath
from .._kernels.base import Kernel
from ..exceptions import FileFormatError
from . import serialization
from .archive import Document, create_damaged_file_error, read_archive, write_archive
from .reference import Reference


class Detector(abc.ABC):
    """A fitted reference that new rows are compared with."""

    _SAVED_NAME: ClassVar[str]  # identifies the detector in a saved file, also for a subclass
    _reference: Reference
    _metadata: dict[str, Any] | None = None  # JSON values that are saved with the detector
    n_threads: int | None = None
    progress: bool | None = None

    @property
    def kernel(self) -> Kernel:
        """The kernel with its bandwidth filled in."""
        return self._reference.kernel

    def save(self, path: FilePath) -> None:
        """Writes the detector to a file, atomically and without pickle.

        The file contains the rows of the reference. `n_threads` and `progress` are not saved.

        Parameters
        ----------
        path : str or os.PathLike
            The file to create or replace. A symbolic link is followed.

        Returns
        -------
        None

        Raises
        ------
        KernelError
            If the kernel is a callable or a subclass. Pickle such a detector instead.
        OptionError
            If `path` exists and is not a regular file.
        OSError
            If the file cannot be written. An existing file is then unchanged.

        Examples
        --------
        >>> import os, tempfile, numpy as np, mmdkit as mk
        >>> detector = mk.DriftDetector(np.random.default_rng(0).normal(size=(100, 3)))
        >>> with tempfile.TemporaryDirectory() as directory:
        ...     detector.save(f"{directory}/detector.mmdkit")
        ...     os.listdir(directory)
        ['detector.mmdkit']
        """
        save_document(path, self._build_document(), self.kernel)

    @classmethod
    def load(cls, path: FilePath) -> Self:
        """Reads a saved detector, which continues bit for bit on the same instruction set.

        Parameters
        ----------
        path : str or os.PathLike
            A file that `save` wrote for a detector of this class.

        Returns
        -------
        DriftDetector or OnlineDriftDetector
            The detector, with the default `n_threads` and `progress`.

        Raises
        ------
        FileFormatError
            If the file is not a saved detector, is damaged, has a newer format, or holds a
            detector of the other class.
        OSError
            If the file cannot be read.

        Examples
        --------
        >>> import tempfile, numpy as np, mmdkit as mk
        >>> rows = np.random.default_rng(0).normal(size=(150, 3))
        >>> detector = mk.DriftDetector(rows[:100])
        >>> with tempfile.TemporaryDirectory() as directory:
        ...     detector.save(f"{directory}/detector.mmdkit")
        ...     loaded = mk.DriftDetector.load(f"{directory}/detector.mmdkit")
        >>> loaded.test(rows[100:]).pvalue == detector.test(rows[100:]).pvalue
        True
        """
        detector = cls.__new__(cls)
        load_document(path, cls._SAVED_NAME, detector._restore_document)
        return detector

    def __getstate__(self) -> tuple[Document, Kernel, int | None, bool | None]:
        # The kernel is pickled as an object, so that it may be a callable.
        return self._build_document(), self.kernel, self.n_threads, self.progress

    def __setstate__(self, state: tuple[Document, Kernel, int | None, bool | None]) -> None:
        document, kernel, self.n_threads, self.progress = state
        self._restore_document(document, kernel)

    def _build_document(self) -> Document:
        """Returns the content of a saved file, apart from the kernel."""
        return serialization.build_document(
            self._SAVED_NAME, self._reference, self._serialize_state(), self._metadata
        )

    def _restore_document(self, document: Document, kernel: Kernel) -> None:
        self._reference = serialization.deserialize_reference(document, kernel)
        self._metadata = serialization.deserialize_metadata(document)
        self._restore_state(document[serialization.STATE_KEY])

    @abc.abstractmethod
    def _serialize_state(self) -> Document:
        """Returns the section of the document that is specific to the subclass."""

    @abc.abstractmethod
    def _restore_state(self, section: Document) -> None:
        """Reverses `_serialize_state`, after `_reference` is set."""

    def _create_backend(
        self, n_threads: int | None = None, progress: bool | None = None
    ) -> Backend:
        """An argument that is None falls back to the detector's own option."""
        return create_backend(
            self.n_threads if n_threads is None else n_threads,
            self.progress if progress is None else progress,
        )

    def _format_shape(self) -> str:
        reference = self._reference
        return f"{reference.row_count:,} rows, {len(reference.encoder.kinds):,} columns"


def save_document(path: FilePath, document: Document, kernel: Kernel) -> None:
    node = serialization.serialize_kernel(kernel)
    write_archive(path, document | {serialization.KERNEL_KEY: node})


def load_document[Result](
    path: FilePath, expected_name: str, restore: Callable[[Document, Kernel], Result]
) -> Result:
    """Reads a file that holds the class `expected_name`, and passes its content to `restore`."""
    document, version = read_archive(path)
    saved_name = document.get(serialization.DETECTOR_KEY)
    if isinstance(saved_name, str) and saved_name != expected_name:
        raise FileFormatError(
            f"{os.fspath(path)} holds a saved {saved_name:.40}, not a {expected_name}; "
            f"call {saved_name:.40}.load",
            path=os.fspath(path),
        )
    try:
        if version == 1:
            serialization.upgrade_format_1(document)
        kernel = serialization.deserialize_kernel(document[serialization.KERNEL_KEY])
        return restore(document, kernel)
    except (ValueError, TypeError, LookupError, ArithmeticError, RecursionError) as error:
        reason = f"{type(error).__name__}: {error}"[:200]
        raise create_damaged_file_error(path, reason) from None
