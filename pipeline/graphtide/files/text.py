"""A file's text, unpacked and decoded a block at a time."""

import bz2
import codecs
import gzip
import io
import lzma
import re
import sys
import zipfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any, NamedTuple

import pyarrow as pa

from graphtide.files import limits
from graphtide.files.table import FileError

STANDARD_INPUT = Path("-")
BLOCK_BYTES = 1 << 21
COMPRESSIONS: dict[str, Callable[[IO[bytes]], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": lambda file: pa.CompressedInputStream(file, "zstd"),
    ".lz4": lambda file: pa.CompressedInputStream(file, "lz4"),
}


class Lines(NamedTuple):
    text: bytes  # UTF-8, with a line feed after every line
    first: int  # the number of its first line, from 1


@contextmanager
def unpacked(path: Path) -> Iterator[tuple[IO[bytes], str]]:
    """The file's content, and the suffix of its name once unpacked."""
    suffix = path.suffix.lower()
    with ExitStack() as stack:
        file = sys.stdin.buffer if path == STANDARD_INPUT else stack.enter_context(path.open("rb"))
        if suffix in COMPRESSIONS:
            file = stack.enter_context(COMPRESSIONS[suffix](file))
            suffix = Path(path.stem).suffix
        elif suffix == ".zip":
            archive = stack.enter_context(zipfile.ZipFile(file))
            member = _only_member(path, archive)
            file = stack.enter_context(archive.open(member))
            suffix = Path(member).suffix
        yield file, suffix.lower()


def _only_member(path: Path, archive: zipfile.ZipFile) -> str:
    members = [each for each in archive.namelist() if not re.search(r"/$|(^|/)\.[^/]*$|^__MACOSX/", each)]
    if len(members) != 1:
        raise FileError(f"{path} holds {len(members)} files. Unzip it, and name the one to read.")
    return members[0]


def blocks(name: str, file: IO[bytes], packed: int | None) -> Iterator[bytes]:
    """`packed` is the size of a compressed file."""
    total = 0
    while block := file.read(BLOCK_BYTES):
        total += len(block)
        if total > limits.MAX_TEXT_BYTES:
            size = limits.MAX_TEXT_BYTES >> 30
            raise FileError(f"{name} holds more than {size} GiB of text. Split it, or use Parquet.")
        limits.check_expansion(name, packed or total, total)
        yield block


def decoded(name: str, data: Iterable[bytes], encoding: str | None) -> Iterator[Lines]:
    """Pieces that end anywhere, the last of them with a line feed."""
    try:
        io.TextIOWrapper(io.BytesIO(), encoding or "utf-8")  # refuses codecs that are not for text
    except LookupError:
        raise FileError(f"{encoding!r} is not an encoding. Write it like cp1252 or utf-16.") from None
    decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(encoding or "utf-8")(), True)
    line = 1
    try:
        for index, block in enumerate(data):
            text = decoder.decode(block).removeprefix("" if index else "\ufeff").encode()
            yield Lines(text, line)
            line += text.count(b"\n")
        yield Lines(decoder.decode(b"", final=True).encode() + b"\n", line)
    except UnicodeError as error:
        if isinstance(error, UnicodeDecodeError):
            line += error.object.count(b"\n", 0, error.start)
        raise FileError(
            f"{name}, line {line}: not {encoding or 'UTF-8'} text. "
            "Give its encoding, such as --encoding cp1252 or --encoding utf-16."
        ) from None


def whole_lines(name: str, pieces: Iterable[Lines]) -> Iterator[Lines]:
    """Cuts the pieces again, at the ends of lines."""
    rest = b""
    for piece in pieces:
        text = rest + piece.text
        end = text.rfind(b"\n") + 1
        if (text.find(b"\n") if end else len(text)) > limits.MAX_ROW_BYTES:
            raise too_long(name, piece.first)
        rest = text[end:]
        if end:
            yield Lines(text[:end], piece.first)


def too_long(name: str, line: int) -> FileError:
    return FileError(f"{name}, line {line}: a row is longer than {limits.MAX_ROW_BYTES:,} bytes.")
