"""Decoding a text file to UTF-8."""

import codecs
import csv
import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, cast

from foldwise.errors import FoldwiseError
from foldwise.readers.files import open_binary_stream
from foldwise.readers.reader import warn_once
from foldwise.readers.spec import SETTING_LOCATION_HINT, ReadSpec
from foldwise.readers.workbooks import SheetCsvStream
from foldwise.utils.limits import MAX_ROW_BYTES

HEAD_BYTES = 1 << 20
ENCODING_HINT = f"Set read.encoding {SETTING_LOCATION_HINT}, or save the file as UTF-8."

_MIN_READ_BYTES = 1 << 12
_MAX_CHARACTER_BYTES = 4
_ENCODINGS_WITH_NUL_BYTES = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32"]
_DEFAULT_CODE_PAGE = "cp1252"


class Utf8Stream(io.BufferedIOBase):
    """The text of a file as UTF-8, without a byte-order mark. `read(size)` may return more or fewer bytes than `size`.

    Args:
        stream: The file's bytes.
        path: The file, for messages.
        spec: The read settings, for the encoding.
    """

    def __init__(self, stream: IO[bytes], path: Path, spec: ReadSpec) -> None:
        self._stream, self._path = stream, path
        self._configured_encoding = _get_codec_name(spec.encoding) if spec.encoding else None
        self._encoding: str | None = None
        self._decoder: codecs.IncrementalDecoder | None = None
        self._is_at_start = True
        self.is_sheet = isinstance(stream, SheetCsvStream)
        if self.is_sheet:
            self._set_encoding("utf-8")
        elif self._configured_encoding and not spec.detects_unicode:
            self._set_encoding(self._configured_encoding)

    def read(self, size: int | None = -1) -> bytes:
        data = self._stream.read(-1 if size is None or size < 0 else max(size, _MIN_READ_BYTES))
        # ASCII is the same in UTF-8 and in every code page, so the first block with anything else decides.
        if not self._encoding and (not data.isascii() or b"\0" in data):
            # The block must end with a whole character, in any of the encodings.
            while (len(data) % _MAX_CHARACTER_BYTES or not data[-2:].isascii()) and (byte := self._stream.read(1)):
                data += byte
            self._set_encoding(self._detect_encoding(data))
        if self._decoder:
            data = self._decoder.decode(data, not data).encode()
        if self._is_at_start:
            data, self._is_at_start = data.removeprefix(codecs.BOM_UTF8), False
        return data

    def read1(self, size: int = -1) -> bytes:
        return self.read(HEAD_BYTES)

    def readable(self) -> bool:
        return True

    def _detect_encoding(self, data: bytes) -> str:
        from charset_normalizer import from_bytes

        # A few accented words cannot tell code pages apart, and train and test must get the same one.
        candidates = _ENCODINGS_WITH_NUL_BYTES if b"\0" in data else ["utf_8"]
        if match := from_bytes(data, cp_isolation=candidates, threshold=1.0, preemptive_behaviour=False).best():
            return _get_codec_name(match.encoding)
        if b"\0" in data:
            raise FoldwiseError(f"{self._path.name} is not a table in a supported format. Save it as CSV.")
        if not self._configured_encoding:
            warn_once(self._path, "reading it as cp1252 (Western Windows), since it is not UTF-8. See read.encoding.")
        return self._configured_encoding or _DEFAULT_CODE_PAGE

    def _set_encoding(self, encoding: str) -> None:
        self._encoding = encoding
        # The parsers validate UTF-8 themselves.
        if encoding != "utf-8":
            self._decoder = codecs.getincrementaldecoder(encoding)()


@contextmanager
def open_utf8_stream(path: Path, spec: ReadSpec) -> Iterator[Utf8Stream]:
    """Open the data file `path`, decoded according to `spec`."""
    with open_binary_stream(path) as stream:
        yield Utf8Stream(stream, path, spec)


def iter_lines(path: Path, spec: ReadSpec) -> Iterator[str]:
    """Yield the lines of `path`, decoded according to `spec`. Raise csv.Error for one of MAX_ROW_BYTES or more."""
    with open_utf8_stream(path, spec) as stream:
        text = io.TextIOWrapper(cast(IO[bytes], stream), "utf-8", newline="")
        while line := text.readline(MAX_ROW_BYTES):
            if len(line) == MAX_ROW_BYTES:
                raise csv.Error("field limit")
            yield line.removeprefix("\ufeff")


def _get_codec_name(encoding: str) -> str:
    try:
        return codecs.lookup(encoding).name.removesuffix("-sig")
    except LookupError:
        raise FoldwiseError(f"read.encoding: {encoding!r} is not a known encoding.") from None
