"""Reads the text files that users keep."""

import codecs
import io
from functools import partial
from pathlib import Path

from trader_core.api.errors import InputError

_BYTE_ORDER_MARKS = b"\xef\xbb\xbf\xff\xfe"


def read_text(path: Path, max_bytes: int) -> str:
    """Return a file's text, whether it was saved as UTF-8, UTF-16 or Windows-1252."""
    return read_utf8(path, max_bytes).decode()


def read_utf8(path: Path, max_bytes: int, *, top: bool = False) -> bytes:
    """Return a file's text as UTF-8 bytes, whichever encoding of `read_text` it was saved in.

    A file over `max_bytes` raises `InputError` or, with `top`, is cut short.
    """
    try:
        with path.open("rb") as file:
            size = min(path.stat().st_size or max_bytes, max_bytes)
            data = file.read(size if top else size + 1)  # One more byte shows a larger file.
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from None
    if len(data) > max_bytes:
        raise InputError(f"{path} is larger than the limit of {max_bytes / 2**20:g} MB.")
    if not data[:4].strip(_BYTE_ORDER_MARKS):
        return b""
    if _is_utf8(data, is_whole=not top):  # Importing bs4 takes 60 ms, and it makes three copies.
        return data.removeprefix(codecs.BOM_UTF8)
    from bs4 import UnicodeDammit

    text = UnicodeDammit(data, user_encodings=["utf-8", "windows-1252"])
    guessed = text.detector.chardet_encoding or text.contains_replacement_characters
    if guessed or text.unicode_markup is None:
        raise InputError(f"{path} is not a text file. Save it as UTF-8.")
    return text.unicode_markup.encode()


def _is_utf8(data: bytes, *, is_whole: bool) -> bool:
    """Tell whether the bytes are UTF-8. Unless `is_whole`, they may end within a character."""
    decoder = codecs.getincrementaldecoder("utf-8")()
    try:
        for part in iter(partial(io.BytesIO(data).read, 2**20), b""):
            decoder.decode(part)
        decoder.decode(b"", final=is_whole)
    except UnicodeDecodeError:
        return False
    return True
