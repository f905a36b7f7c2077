"""`trader new-plugin` writes a package that installs, has its entry point and passes its tests."""

import json
import keyword
import re
from importlib.metadata import version
from importlib.resources import files
from importlib.util import find_spec
from pathlib import Path
from string import Template

from trader_core.api.errors import InputError
from trader_core.api.section import Section
from trader_core.api.strategy import ModelStrategy
from trader_core.common.files import require_empty_folder
from trader_core.config.registry import Registry, file_source
from trader_core.prompt.fingerprints import fingerprint
from trader_core.testing.checks import build
from trader_core.testing.checks.fingerprints import FILE_NAME

_CONFIG_LINES = {
    "strategy": '[books.$name]\nstrategy = "$name"',
    "portfolio": '[books.$name]\nstrategy = "$name"',
    "forecast": '[books.$name]\nstrategy = "$name"\nmodel = "sonnet"   # One of your [models].',
    "agent": '[books.$name]\nstrategy = "$name"\nmodel = "sonnet"   # One of your [models].',
    "section": (
        '[books.with_$name]\nstrategy = "llm"\nmodel = "sonnet"   # One of your [models].\n'
        'extra_sections = ["$name"]'
    ),
    "guard": "[guards.$name]",
    "feed": '[universe]\nsymbols = ["ACME"]\n\n[data]\nbars = "$name"',
}
_WORDED_AS = {
    "strategy": "section",
    "section": "section",
    "forecast": "strategy",
    "agent": "strategy",
}
"""For each kind that writes a part of a prompt, the kind of plugin that has its fingerprint."""


def write_plugin(folder: Path, kind: str) -> str:
    """Write the package, and return the config lines that enable it."""
    require_empty_folder(folder)
    name = re.sub(r"[-. ]+", "_", folder.resolve().name.lower()).removeprefix("trader_")
    if not re.fullmatch(r"[a-z]([a-z0-9_]{0,28}[a-z0-9])?", name) or keyword.iskeyword(name):
        raise InputError(f"{name!r} cannot name a plugin. Give the folder a name such as my-idea.")
    package = f"trader_{name}"
    registry = Registry.load()
    registered_as = "strategy" if kind in ("portfolio", "forecast", "agent") else kind
    taken = set(registry.names(registered_as))
    if kind == "strategy":  # A strategy brings a section of the same name.
        taken.update(registry.names("section"))
    if name in taken or find_spec(package):
        raise InputError(
            f"The name {name!r} is taken by something installed. Give the folder another name."
        )

    config = Template(_CONFIG_LINES[kind]).substitute(name=name)
    words = {
        "name": name,
        "kind": "portfolio strategy" if kind == "portfolio" else kind,
        "package": package,
        "distribution": package.replace("_", "-"),
        "Class": name.title().replace("_", "") + kind.title(),
        "core_version": version("trader-core"),
        "config": config,
    }
    module = folder / "src" / package / "__init__.py"
    layout = {
        folder / "pyproject.toml": "pyproject.toml",
        folder / "README.md": "README.md",
        module: f"{kind}.py",
        folder / "tests" / f"test_{name}.py": f"test_{kind}.py",
    }
    for path, template in layout.items():
        text = (files(__package__) / "plugin" / f"{template}.txt").read_text(encoding="utf-8")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(Template(text).substitute(words), encoding="utf-8")
    module.with_name("py.typed").touch()
    if worded_as := _WORDED_AS.get(kind):
        plugin = build(Registry.load([file_source(module)]).find(worded_as, name))
        assert isinstance(plugin, Section | ModelStrategy)
        stamp, wording = fingerprint(plugin)
        text = json.dumps({f"{worded_as} {stamp}": wording}, indent=2)
        module.with_name(FILE_NAME).write_text(text + "\n", encoding="utf-8")
    return config
