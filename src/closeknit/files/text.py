"""From paths to the documents in them, whatever saved them."""

import codecs
import gzip
import io
import os
import re
import sys
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import IO, Any

from closeknit.errors import InputError
from closeknit.files.json_text import NotJSON, json_documents
from closeknit.files.yaml_text import yaml_documents

MAX_BYTES = 256 * 2**20
STANDARD_INPUT = "-"

_ENCODINGS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_SMALL = 2**20


def files_under(folder: Path, manifests_only: bool = True) -> list[str]:
    """The files in a folder at any depth, sorted by name, without hidden ones."""

    def fail(error: OSError) -> None:
        raise InputError(f"{error.filename}: {error.strerror}")

    found: list[Path] = []
    for parent, folders, files in os.walk(folder, onerror=fail):
        folders[:] = [name for name in folders if not name.startswith(".")]
        paths = [Path(parent, name) for name in files if not name.startswith(".")]
        found += filter(_is_manifest if manifests_only else Path.is_file, paths)
    if not found:
        kind = ".yaml, .yml or .json file" if manifests_only else "file"
        raise InputError(f"{folder}: the folder has no {kind}")
    return [str(path) for path in sorted(found)]


def _is_manifest(path: Path) -> bool:
    return path.name.lower().removesuffix(".gz").endswith((".yaml", ".yml", ".json"))


def read_text(path: str, errors: str = "strict") -> str:
    """A file or standard input, unzipped and decoded. Raises InputError, without the path."""
    return decode_text(read_bytes(path), errors)


def read_bytes(path: str) -> bytes:
    try:
        if path == STANDARD_INPUT:
            data = _read_bounded(sys.stdin.buffer)
        else:
            with Path(path).open("rb") as file:
                data = _read_bounded(file)
        if data.startswith(b"\x1f\x8b"):
            data = _read_bounded(gzip.GzipFile(fileobj=io.BytesIO(data)))
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"not a whole gzip file: {error}") from None
    except OSError as error:
        raise InputError(error.strerror or str(error)) from None
    return data


def decode_text(data: bytes, errors: str = "strict") -> str:
    encoding = _encoding(data)
    try:
        # Files that were joined together keep their byte order marks.
        return data.decode(encoding, errors).replace("\ufeff", "")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"line {line}: not {encoding.upper()} text; save it as UTF-8") from None


def read_documents(path: str) -> Iterable[Any]:
    """Raises InputError, without the path, also while it is being iterated."""
    return parse_documents(read_text(path), path)


def parse_documents(text: str, path: str) -> Iterable[Any]:
    if re.match(r"\s*[{\[]", text):
        try:
            return json_documents(text)
        except NotJSON:
            named_json = path.lower().removesuffix(".gz").endswith(".json")
            if "\n---" not in text and (named_json or len(text) > _SMALL):
                raise
    return yaml_documents(text)


def _read_bounded(file: IO[bytes] | gzip.GzipFile) -> bytes:
    chunks, size = [], 0
    while chunk := file.read(_SMALL):
        size += len(chunk)
        if size > MAX_BYTES:
            raise InputError(f"it passes the limit of {MAX_BYTES >> 20} MiB a file, unzipped")
        chunks.append(chunk)
    return b"".join(chunks)


def _encoding(data: bytes) -> str:
    for mark, encoding in _ENCODINGS:
        if data.startswith(mark):
            return encoding
    # UTF-16 with no mark: a manifest starts with ASCII, so one byte of the first two is zero.
    if data[:2].count(0) == 1 and len(data) > 1:
        return "utf-16-le" if data[0] else "utf-16-be"
    return "utf-8"
