"""Writes files so that a failure leaves what was there before."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from trader_core.api.errors import InputError


@contextmanager
def replacing(path: Path, *, locked: bool = False) -> Iterator[Path]:
    """Yield a temporary path to write, which replaces `path` if the block ends without an error.

    `locked` says that the caller holds a lock on `path`. The temporary name is then always the
    same, so that a file left by a killed process is cleared up.
    """
    target = path.resolve() if path.is_symlink() else path.absolute()
    suffix = "-draft" if locked else f"-draft{os.getpid()}"
    draft = target.with_name(target.name + suffix)
    try:
        if locked:
            draft.unlink(missing_ok=True)
        yield draft
        with suppress(FileNotFoundError):
            shutil.copymode(target, draft)
        draft.replace(target)
    except BaseException as error:
        with suppress(OSError):
            draft.unlink()
        if isinstance(error, OSError):
            raise OSError(error.errno, error.strerror, str(path)) from None
        raise


def require_empty_folder(folder: Path) -> None:
    """Raise `InputError` unless the folder is empty or does not exist yet."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} is not empty. Name a new folder, such as {folder}-2.")
