"""A file of plain arrays behind a JSON header, written atomically and read through a memory map.

docs/index-file.md describes the bytes.
"""

import json
import math
import mmap
import os
import shutil
import struct
import uuid
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from fastprob._storage.stored import Fields, require
from fastprob._validation.halves import BFLOAT16

MAGIC, VERSION = b"\x89fastprob index\n", 1
PREFIX = struct.Struct("<16sIIQQ")  # Magic, version, the header's CRC-32, its length, and the file's length.
_ALIGNMENT = 64
_NUMBERS = ("int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64")
_TYPES = {name: np.dtype(name) for name in (*_NUMBERS, "float16", "float32", "float64")} | {
    "bfloat16": BFLOAT16
}
_TYPE_NAMES = {dtype: name for name, dtype in _TYPES.items()}
_WRITTEN_AT_ONCE = 1 << 24  # Bytes. Ctrl-C is noticed between writes.
# Opening reads arrays to compare their checksums, smallest first, up to this many bytes: about 10 ms.
_VERIFIED_BYTES = 1 << 24


def write_fields(path: Path, fields: Fields) -> None:
    """Write nested dicts and lists of arrays, numbers, text and None."""
    arrays: list[np.ndarray] = []

    def describe(array: np.ndarray) -> dict[str, Any]:
        offset = sum(_aligned(earlier.nbytes) for earlier in arrays)
        arrays.append(np.ascontiguousarray(array).reshape(-1).view(np.uint8))
        crc = zlib.crc32(arrays[-1].data)
        return {"array": _TYPE_NAMES[array.dtype], "shape": array.shape, "offset": offset, "crc32": crc}

    header = json.dumps(fields, default=describe).encode()
    header = header.ljust(_aligned(PREFIX.size + len(header)) - PREFIX.size)
    size = PREFIX.size + len(header) + sum(_aligned(array.nbytes) for array in arrays)
    with _replacing(path) as file:
        file.write(PREFIX.pack(MAGIC, VERSION, zlib.crc32(header), len(header), size) + header)
        for array in arrays:
            for start in range(0, len(array), _WRITTEN_AT_ONCE):
                file.write(array[start : start + _WRITTEN_AT_ONCE].data)
            file.write(bytes(-len(array) % _ALIGNMENT))


def _aligned(size: int) -> int:
    return size + -size % _ALIGNMENT


@contextmanager
def _replacing(path: Path) -> Iterator[BinaryIO]:
    """Write beside `path`, and rename the result over it once it is on the disk."""
    path = path.resolve()
    if path.exists() and not path.is_file():
        raise ValueError(f"path must name a file, but {path} is a directory or a device.")
    if not path.parent.is_dir():
        raise FileNotFoundError(f"path is in the directory {path.parent}, which does not exist.")
    draft = path.with_name(f".fastprob-{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("xb") as file:
            if path.exists():
                shutil.copymode(path, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def mapped_fields(path: Path, *, verify: bool) -> Iterator[Fields]:
    """Give a file's fields, with read-only views for arrays. A failed check of them is reported as damage."""
    with path.open("rb") as file:
        prefix = file.read(PREFIX.size)
        if len(prefix) < PREFIX.size or not prefix.startswith(MAGIC):
            raise ValueError(f"{path} is damaged, or is no file of NeighborIndex.save.")
        mapped = np.frombuffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), np.uint8)
    _, version, crc, header_size, size = PREFIX.unpack(prefix)
    if version > VERSION:
        raise ValueError(
            f"{path} has version {version}, newer than the {VERSION} that this fastprob reads. "
            "Upgrade fastprob."
        )
    header, body = mapped[PREFIX.size :][:header_size], mapped[PREFIX.size :][header_size:]
    try:
        require(version, "it has no version.")
        require(len(mapped) == size, f"it has {len(mapped)} bytes, and should have {size}.")
        require(zlib.crc32(header.data) == crc, "its header fails its checksum.")
        require((PREFIX.size + len(header)) % _ALIGNMENT == 0, "its header has the wrong length.")
        yield _parsed(header.tobytes(), body, math.inf if verify else _VERIFIED_BYTES)
    except (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
        raise ValueError(f"{path} is damaged: {error}") from error


def _parsed(header: bytes, body: np.ndarray, verified_bytes: float) -> Fields:
    sums: list[tuple[np.ndarray, int]] = []

    def view(entry: dict[str, Any]) -> Any:
        if "array" not in entry:
            return entry
        dtype, shape, offset = _TYPES[entry["array"]], entry["shape"], entry["offset"]
        require(all(type(number) is int and number >= 0 for number in (offset, *shape)), "a size is wrong.")
        end = offset + math.prod(shape) * dtype.itemsize
        require(offset % _ALIGNMENT == 0 and end <= len(body), "an array is out of place.")
        sums.append((body[offset:end], entry["crc32"]))
        return body[offset:end].view(dtype).reshape(shape)

    fields: Fields = json.loads(header, object_hook=view)
    for content, crc in sorted(sums, key=lambda pair: len(pair[0])):
        if (verified_bytes := verified_bytes - len(content)) >= 0:
            require(zlib.crc32(content.data) == crc, "an array fails its checksum.")
    return fields
