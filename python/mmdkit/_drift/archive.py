"""The binary container of a saved detector: a JSON header, raw arrays and a checksum.

docs/file-format.md specifies the layout.
"""

import hashlib
import json
import math
import os
import struct
from typing import Any

import numpy as np

from .._io import FilePath, write_file_atomically
from .._types import Array
from ..exceptions import FileFormatError

# A tree of dictionaries whose leaves are JSON values and arrays.
type Document = dict[str, Any]

FORMAT_VERSION = 2
MAGIC = b"\x89MMDKIT\n"
PREFIX = struct.Struct("<8sIQ")  # magic, format version, header length
DIGEST_SIZE = 32
SUPPORTED_DTYPES = ("<f4", "<f8", "<i4", "|u1")


def write_archive(path: FilePath, document: Document) -> None:
    arrays = []

    def register_array(array: Array) -> Document:
        arrays.append(np.ascontiguousarray(array, array.dtype.newbyteorder("<")))
        return {"array": arrays[-1].dtype.str, "shape": array.shape}

    header = json.dumps(document, default=register_array).encode()
    chunks: list[bytes | memoryview] = [PREFIX.pack(MAGIC, FORMAT_VERSION, len(header)), header]
    chunks += [array.reshape(-1).view(np.uint8).data for array in arrays]
    digest = hashlib.sha256()
    for chunk in chunks:
        digest.update(chunk)
    write_file_atomically(path, [*chunks, digest.digest()])


def is_detector_file(path: FilePath) -> bool:
    """Whether `path` is a regular file that starts with `MAGIC`. A pipe is not read."""
    if not os.path.isfile(path):
        return False
    with open(path, "rb") as file:
        return file.read(len(MAGIC)) == MAGIC


def read_archive(path: FilePath) -> tuple[Document, int]:
    """Returns the document and its format version."""
    path = os.fspath(path)
    with open(path, "rb") as file:
        prefix = file.read(PREFIX.size)
        if not prefix.startswith(MAGIC):
            raise FileFormatError(
                f"{path} is not a detector saved by mmdkit, or its first bytes are damaged",
                path=path,
            )
        content = memoryview(file.read())
    digest = hashlib.sha256(prefix)
    digest.update(content[:-DIGEST_SIZE])
    if digest.digest() != content[-DIGEST_SIZE:]:
        raise create_damaged_file_error(path, "its checksum does not match")
    _, version, header_length = PREFIX.unpack(prefix)
    if version > FORMAT_VERSION:
        raise FileFormatError(
            f"{path} was saved in format {version} by a newer mmdkit, and this version reads up "
            f"to format {FORMAT_VERSION}; upgrade mmdkit",
            path=path,
        )
    unread_bytes = content[header_length:-DIGEST_SIZE]

    def resolve_array(entry: Document) -> Document | Array:
        nonlocal unread_bytes
        if "array" not in entry:
            return entry
        dtype, shape = entry["array"], entry["shape"]
        is_valid_shape = all(type(length) is int and length >= 0 for length in shape)
        if dtype not in SUPPORTED_DTYPES or not is_valid_shape:
            raise ValueError("an array has an invalid dtype or shape")
        array = np.frombuffer(unread_bytes, dtype, math.prod(shape)).reshape(shape)
        unread_bytes = unread_bytes[array.nbytes :]
        return array.astype(array.dtype.newbyteorder("="))

    try:
        document = json.loads(bytes(content[:header_length]), object_hook=resolve_array)
    except (ValueError, TypeError, KeyError, OverflowError, RecursionError) as error:
        raise create_damaged_file_error(path, str(error)) from None
    if version < 1 or len(unread_bytes) or not isinstance(document, dict):
        raise create_damaged_file_error(path, "its header does not describe its content")
    return document, version


def create_damaged_file_error(path: FilePath, reason: str) -> FileFormatError:
    path = os.fspath(path)
    return FileFormatError(
        f"{path} is damaged ({reason}); restore a backup, or build the detector again", path=path
    )
