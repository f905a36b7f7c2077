"""What every kind of plugin class has in common."""

import os
import time
from pathlib import Path
from typing import Annotated, Any, ClassVar

from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationInfo

API_VERSION = 1
"""A plugin module may set `trader_api` to the version that it was written for."""


class Settings(BaseModel):
    """The base of every `Config`: frozen, and refusing unknown keys."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)


def at_default(settings: Settings) -> list[str]:
    """Return the keys that have their default value."""
    return sorted(type(settings).model_fields.keys() - settings.model_dump(exclude_defaults=True))


def path_in(folder: Path, given: object) -> Path:
    """Resolve a path as a user typed it against a folder, and expand a leading `~`."""
    # Path.expanduser would raise for a user that does not exist.
    return folder / os.path.expanduser(str(given).replace("\\", "/"))  # noqa: PTH111


def beside_config(path: Path, info: ValidationInfo) -> Path:
    """Resolve a path against the config file's folder, and expand a leading `~`."""
    folder: Path = info.context["folder"] if info.context else Path()
    return path_in(folder, path)


ConfigPath = Annotated[Path, AfterValidator(beside_config)]
"""A path setting, taken relative to the config file."""

LOADED_AT = time.time()
"""When this process could first import a plugin."""


class Plugin:
    """A named, versioned class with settings. It is built only when the config uses it."""

    name: ClassVar[str]
    version: ClassVar[str]
    Config: ClassVar[type[Settings]] = Settings
    config: Any

    def __init__(self, config: Settings | None = None) -> None:
        self.config = self.Config() if config is None else config

    @classmethod
    def stamp(cls) -> str:
        """Return `name@version`, by which prompts and journals identify the plugin."""
        return f"{cls.name}@{cls.version}"
