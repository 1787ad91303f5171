"""A file's bytes as plain text: uncompressed UTF-8 with LF line ends, the one form that DuckDB reads in parallel."""

import codecs
import io
import re
import shutil
from bisect import bisect_right
from pathlib import Path

import numpy as np
import pyarrow as pa

from coclick.ingest.files import LogFile

# By a file's first bytes, since its name may lack a suffix or keep one that no longer applies.
COMPRESSIONS = {rb"\x1f\x8b": "gzip", rb"\x28\xb5\x2f\xfd": "zstd", rb"BZh\d1AY&SY": "bz2", rb"\x04\x22\x4d\x18": "lz4"}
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


def lines_with(path: Path, text: bytes, count: int) -> list[str]:
    """Up to `count` lines that have this text."""
    found: list[str] = []
    with path.open("rb") as stream:
        while len(found) < count and (block := stream.read(BLOCK_BYTES) + stream.readline()):
            if text[:1] in block and text in block:  # the search for one byte is many times faster
                found += [line.decode(errors="replace") for line in block.split(b"\n") if text in line]
    return found[:count]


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
    return pa.input_stream(file.path, compression=_compression(file))


def _compression(file: LogFile) -> str | None:
    with file.path.open("rb") as stream:
        head = stream.read(10)
    return next((name for magic, name in COMPRESSIONS.items() if re.match(magic, head)), None)


def _is_plain(file: LogFile) -> bool:
    if _compression(file):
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
