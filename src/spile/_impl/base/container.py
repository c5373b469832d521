"""The frame of every file that spile writes: a name, a version, JSON, raw blobs and a checksum."""

from __future__ import annotations

import hashlib
import json
import struct
from collections.abc import Sequence
from typing import Any

_HEAD = struct.Struct("<8sIQ")  # The format's name, its version, and the length of the JSON.
_CHECKSUM_BYTES = 32


class FormatError(ValueError):
    """Bytes that are not what they should be."""


def pack(name: bytes, version: int, content: Any, blobs: Sequence[bytes]) -> bytes:
    text = json.dumps({"content": content, "blobs": [len(x) for x in blobs]}, separators=(",", ":"))
    body = b"".join([_HEAD.pack(name, version, len(text)), text.encode(), *blobs])
    return body + hashlib.sha256(body).digest()


def unpack(name: bytes, newest: int, data: bytes) -> tuple[Any, list[bytes]]:
    """The content and the blobs."""
    if not data or not name.startswith(data[: len(name)]):
        raise FormatError(f"it does not begin with {name.decode()}")
    if len(data) < _HEAD.size + _CHECKSUM_BYTES:
        raise FormatError("it is cut short")
    _, version, length = _HEAD.unpack_from(data)
    if version > newest:
        raise FormatError(f"it has version {version}, and this release reads up to {newest}")
    body = memoryview(data)[:-_CHECKSUM_BYTES]
    if hashlib.sha256(body).digest() != data[-_CHECKSUM_BYTES:]:
        raise FormatError("its checksum is wrong, so it was cut short or changed")
    try:
        position, blobs = _HEAD.size + length, []
        index = json.loads(bytes(body[_HEAD.size : position]))
        for size in index["blobs"]:
            blobs.append(bytes(body[position : position + size]))
            position += size
        return index["content"], blobs
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        raise FormatError("its index cannot be read") from error
