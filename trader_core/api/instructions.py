"""A setting that names a file with a model's task."""

import hashlib
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, ValidationInfo, model_validator

from trader_core.api.errors import InputError
from trader_core.api.files import read_text
from trader_core.api.plugin import Settings, beside_config

_MAX_BYTES = 2**18
_NAME_A_FILE = (
    '`instructions` names a file, such as "prompts/reader.md". `guidance` takes text, and adds it '
    "to the task"
)


class Instructions(Settings):
    """The text of a file that the config names. The core reads it, and stores it with the prompts.

    A config gives the file's path or, from Python, `{"text": "..."}`.
    """

    text: str = Field(min_length=1, max_length=_MAX_BYTES)

    @model_validator(mode="before")
    @classmethod
    def _read_the_file(cls, given: Any, info: ValidationInfo) -> Any:
        """Turn a path into its file's text, the same whichever line endings it was saved with."""
        if not isinstance(given, str | Path):
            return given
        if "\n" in str(given):
            raise ValueError(f"this is text, not a file's name. {_NAME_A_FILE}")
        path = beside_config(Path(given), info)
        try:
            text = read_text(path, _MAX_BYTES)
        except InputError as error:
            raise ValueError(f"{error} {_NAME_A_FILE}") from None
        text = "\n".join(text.splitlines()).strip()
        if not text:
            raise ValueError(f"{path} is empty. Write the model's task in it")
        if "\0" in text:
            raise ValueError(f"{path} is not a text file. Save it as plain text")
        return {"text": text}

    @property
    def hash(self) -> str:
        """The first eight digits of the text's SHA-256, which a prompt's stamp carries."""
        return hashlib.sha256(self.text.encode(errors="replace")).hexdigest()[:8]


InstructionsFile = Annotated[
    Instructions | None,
    Field(
        description="A file whose text takes the place of the task.",
        exclude_if=lambda given: given is None,
    ),
]
"""The type of a `ModelStrategy`'s setting `instructions`. Give it the default None."""
