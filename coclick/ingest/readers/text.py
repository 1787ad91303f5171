"""A file's bytes as plain text: uncompressed UTF-8 with LF line ends, the one form that DuckDB reads in parallel."""

import codecs
import io
import shutil
from bisect import bisect_right
from pathlib import Path

import numpy as np
import pyarrow as pa

from coclick.ingest.files import LogFile

COMPRESSIONS = {".gz": "gzip", ".gzip": "gzip", ".zst": "zstd", ".zstd": "zstd", ".bz2": "bz2"}
BLOCK_BYTES = 1 << 20


def first_block(file: LogFile) -> bytes:
    with _stream(file) as stream:
        return stream.read(BLOCK_BYTES)


def plain_text(file: LogFile, encoding: str, scratch: Path) -> Path:
    """The file itself if it is already plain text, else a converted copy, which the next call overwrites."""
    if encoding == "utf-8" and not file.growing and _is_plain(file):
        return file.path
    if not encoding.startswith("utf") and _is_utf8(first_block(file)):
        raise UnicodeError  # one-byte encodings accept any bytes, so `café` would pass as `cafÃ©`
    path = scratch / "plain"
    # Arrow, unlike DuckDB, notices a truncated archive.
    with (
        io.TextIOWrapper(_stream(file), encoding="utf-8-sig" if encoding == "utf-8" else encoding) as text,
        path.open("w", encoding="utf-8", newline="\n") as copy,
    ):
        if file.growing:
            copy.writelines(line for line in text if line.endswith("\n"))
        else:
            shutil.copyfileobj(text, copy, BLOCK_BYTES)
    return path


def lacks_line_end(path: Path) -> bool:
    with path.open("rb") as text:
        text.seek(max(0, path.stat().st_size - 1))
        return text.read(1) not in (b"", b"\n")


def pick_lines(path: Path, wanted: list[int]) -> tuple[dict[int, str], int]:
    """The text of some lines, given in order and counted from 1, and how many lines there are."""
    texts: dict[int, str] = {}
    lines = 0
    with path.open("rb") as text:
        while block := text.read(BLOCK_BYTES // 4) + text.readline():
            count = int(np.count_nonzero(np.frombuffer(block, np.uint8)[:-1] == ord("\n"))) + 1
            if in_block := wanted[bisect_right(wanted, lines) : bisect_right(wanted, lines + count)]:
                split = block.split(b"\n", in_block[-1] - lines)
                texts |= {line: split[line - lines - 1].decode() for line in in_block}
            lines += count
    return texts, lines


def _stream(file: LogFile) -> pa.NativeFile:
    return pa.input_stream(file.path, compression=COMPRESSIONS.get(file.path.suffix.lower()))


def _is_plain(file: LogFile) -> bool:
    if file.path.suffix.lower() in COMPRESSIONS:
        return False
    with file.path.open("rb") as stream:
        if stream.read(3) == codecs.BOM_UTF8:
            return False
        stream.seek(0)
        return not any(b"\r" in block for block in iter(lambda: stream.read(BLOCK_BYTES), b""))


def _is_utf8(head: bytes) -> bool:
    # The block may end inside a character.
    text = codecs.getincrementaldecoder("utf-8")("replace").decode(head)
    return not text.isascii() and "\N{REPLACEMENT CHARACTER}" not in text
