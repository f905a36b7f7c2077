"""Reads the text files that users keep."""

from pathlib import Path

from trader_core.api.errors import InputError

_BYTE_ORDER_MARKS = b"\xef\xbb\xbf\xff\xfe"


def read_text(path: Path, max_bytes: int) -> str:
    """Return a file's text, whether it was saved as UTF-8, UTF-16 or Windows-1252."""
    try:
        with path.open("rb") as file:
            data = file.read(min(path.stat().st_size or max_bytes, max_bytes) + 1)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from None
    if len(data) > max_bytes:
        raise InputError(f"{path} is larger than the limit of {max_bytes / 2**20:g} MB.")
    if not data[:4].strip(_BYTE_ORDER_MARKS):
        return ""
    if data.isascii():  # It is the same in each encoding, and importing bs4 takes 60 ms.
        return data.decode()
    from bs4 import UnicodeDammit

    text = UnicodeDammit(data, user_encodings=["utf-8", "windows-1252"])
    guessed = text.detector.chardet_encoding or text.contains_replacement_characters
    if guessed or text.unicode_markup is None:
        raise InputError(f"{path} is not a text file. Save it as UTF-8.")
    return text.unicode_markup
