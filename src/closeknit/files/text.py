"""Reads files, folders and standard input as text, and parses the text into documents."""

import gzip
import io
import json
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

_SMALL = 2**20


def files_under(folder: Path, manifests_only: bool = True) -> list[str]:
    """The manifests in a folder at any depth, sorted by name, apart from hidden ones."""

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


def read_text(path: str) -> str:
    """A file or standard input, unzipped and decoded. Raises InputError, without the path."""
    return decode_text(read_bytes(path))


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
    """Decode UTF-8, UTF-16 or UTF-32, with or without a byte order mark. Raises InputError."""
    # JSON's rule suits any text that starts with ASCII, and unlike a statistical guess it never
    # takes UTF-8 text for another encoding.
    encoding = json.detect_encoding(data)
    try:
        # Files that were joined together keep their byte order marks.
        return data.decode(encoding, errors).replace("\ufeff", "")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(
            f"line {line}: not {encoding.upper().removesuffix('-SIG')} text; save it as UTF-8"
        ) from None


def read_documents(path: str) -> Iterable[Any]:
    """A file's YAML or JSON documents.

    Raises InputError, without the path, also while it is being iterated.
    """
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
