"""Reading the text files that users keep."""

from pathlib import Path

from charset_normalizer import from_bytes

from trader_core.api.errors import InputError


def read_text(path: Path, max_bytes: int) -> str:
    """A file's text, whether it was saved as UTF-8, UTF-16 or Windows-1252."""
    try:
        with path.open("rb") as file:
            data = file.read(min(path.stat().st_size or max_bytes, max_bytes) + 1)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from None
    if len(data) > max_bytes:
        raise InputError(f"{path} is larger than the limit of {max_bytes / 2**20:g} MB.")
    text = from_bytes(
        data, cp_isolation=["utf_8", "utf_16", "cp1252"], preemptive_behaviour=False, threshold=99
    ).best()
    if text is None:
        raise InputError(f"{path} is not a text file. Save it as UTF-8.")
    return str(text)
