"""Writes the manual's lists of settings and commands from the code: `python docs/generate.py`."""

import inspect
import json
import textwrap
import tomllib
from collections.abc import Collection, Iterator
from decimal import Decimal
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from typing import Literal, get_args, get_origin

import click

from trader_core import Limits, ModelSettings, Settings
from trader_core.cli import GROUPS, main
from trader_core.config import schema
from trader_core.config.registry import Registry, Source
from trader_plugins import notify
from trader_plugins.http.service import ServiceSettings
from trader_plugins.models.serving import ServedSettings
from trader_plugins.strategies.llm import LlmStrategy

SETTINGS_OPENING = """\
# Settings

This page lists every table and key of `trader.toml`, with its default. [Config](config.md) explains
how they work together, and the [glossary](glossary.md) explains the terms. For example, this book
buys at an RSI below 25. It leaves out `sell_above`, so it sells above 70, which is the default.

```toml
[books.rsi]
strategy = "rsi_revert"
buy_below = 25
```

This page is generated from the code by `python docs/generate.py`, so do not edit it by hand.
For the keys of a plugin that is not built in, run `trader plugins NAME`."""

COMMANDS_OPENING = """\
# List of commands

This page lists every command with its options, as `trader COMMAND --help` does.
[Commands](commands.md) explains exit codes and output, and how `run` and `backtest` behave.
Options follow the command's name. For example, this prints one book's fills in a backtest as CSV:

```sh
trader trades --book turtle --csv --journal backtest.db
```

This page is generated from the code by `python docs/generate.py`, so do not edit it by hand."""

ROOT = Path(__file__).resolve().parents[1]
COMMON_OPTIONS = ("config", "journal", "verbose")
LONGEST_DEFAULT_IN_A_CELL = 40


@cache
def built_ins() -> Registry:
    """Load the plugins that pyproject.toml lists, and none of the others that may be installed."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    registry = Registry()
    for name, module in project["entry-points"]["trader"].items():
        registry._load_source(Source(name, project["name"], partial(import_module, module)))
    return registry


def table(headings: list[str], rows: list[list[str]]) -> str:
    """Return a Markdown table, or no text if there are no rows."""
    lines = [headings, ["---"] * len(headings), *rows] if rows else []
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def toml(value: object) -> str:
    """Write a default as it would stand in the config."""
    if isinstance(value, dict):
        pairs = ", ".join(f"{toml(key)} = {toml(item)}" for key, item in value.items())
        return f"{{ {pairs} }}"
    return str(value) if isinstance(value, Decimal) else json.dumps(value, default=str)


def choices(annotation: object) -> list[str]:
    """Return the values that a type allows, if it lists them."""
    if get_origin(annotation) is Literal:
        return [f"`{toml(value)}`" for value in get_args(annotation)]
    if get_origin(annotation) is dict:
        return []
    return [choice for part in get_args(annotation) for choice in choices(part)]


def description(settings: type[Settings], key: str) -> str:
    """Return a key's description. A class that only changes its default has that of its base."""
    fields = (getattr(base, "model_fields", {}).get(key) for base in settings.__mro__)
    return next((field.description for field in fields if field and field.description), "")


def keys(
    *classes: type[Settings], listed: type[Settings] = Settings, without: Collection[str] = ()
) -> Iterator[str]:
    """Yield a table of these classes' keys, and below it the defaults that are too long for it.

    A key that `listed` has with the same default is left out, and so are those in `without`.
    """
    rows, long_defaults = [], []
    for settings in classes:
        for key, field in settings.model_fields.items():
            shared = listed.model_fields.get(key)
            if key in without or (shared and shared.default == field.default):
                continue
            value = field.get_default(call_default_factory=True)
            if field.is_required():
                default = "required"
            elif value in (None, (), {}) or isinstance(value, Settings):
                default = "unset"
            elif len(toml(value)) > LONGEST_DEFAULT_IN_A_CELL:
                default = "see below"
                long_defaults.append(f"The default of `{key}` is `{toml(value)}`.")
            else:
                default = f"`{toml(value)}`"
            meaning = description(settings, key)
            if allowed := choices(field.annotation):
                meaning += f" One of {', '.join(allowed)}."
            rows.append([f"`{key}`", default, meaning])
    yield table(["Key", "Default", "Meaning"], rows)
    yield from long_defaults


def plugins(kind: str, title: str, shared: dict[type[Settings], str]) -> Iterator[str]:
    """Yield a heading, a summary and the keys for each built-in plugin of one kind.

    `shared` has the classes whose keys are listed elsewhere, each with the sentence that says so.
    """
    registry = built_ins()
    for name in sorted(registry.names(kind)):
        [entry] = registry.entries[kind, name]
        config = entry.plugin.Config
        yield f"### {title.format(name)}"
        if entry.derived:
            yield f"Shows the figures of the strategy `{name}`, and takes that strategy's keys."
            continue
        summary = inspect.getdoc(entry.plugin).split("\n\n")[0]
        listed = next((base for base in shared if issubclass(config, base)), Settings)
        yield f"{summary} {shared.get(listed, '')}"
        yield from keys(config, listed=listed)


def books() -> Iterator[str]:
    """Yield the keys that every book takes, and those of each strategy."""
    yield from keys(schema.BookTable, schema.BookOptions)
    yield "`[books.NAME.limits]` takes the keys of [`[limits]`](#limits), and one more:"
    yield from keys(schema.BookLimits, listed=Limits)
    yield "A book's other keys go to its strategy."
    yield from ("### Books that ask a model", "The strategies that ask a model share these keys.")
    yield from keys(LlmStrategy.Config)
    shared = "It takes the keys of [books that ask a model](#books-that-ask-a-model)."
    yield from plugins("strategy", "Strategy `{}`", {LlmStrategy.Config: shared})


def models() -> Iterator[str]:
    """Yield the keys that every model takes, and those of each provider."""
    yield from keys(schema.ModelTable, ModelSettings)
    yield from ("### Models on a server", "The providers that call a server share these keys.")
    yield from keys(ServedSettings, listed=ModelSettings)
    shared = "It takes the keys of [models on a server](#models-on-a-server)."
    yield from plugins("model", "Provider `{}`", {ServedSettings: shared, ModelSettings: ""})


def settings_page() -> Iterator[str]:
    """Yield the paragraphs of settings.md."""
    remote = {ServiceSettings: "It takes the keys of [remote services](#remote-services)."}
    contents = {
        "universe": [
            *keys(schema.UniverseTable),
            "Each symbol in `markets` takes these keys:",
            *keys(schema.MarketTable),
        ],
        "data": keys(schema.DataTable),
        "discovery": keys(schema.DiscoveryTable),
        "broker": [*keys(schema.BrokerTable), *plugins("broker", "Broker `{}`", remote)],
        "account": keys(schema.AccountTable),
        "limits": keys(Limits),
        "budget": keys(schema.BudgetTable),
        "books.NAME": books(),
        "guards.NAME": plugins("guard", "`[guards.{}]`", {}),
        "models.NAME": models(),
        "sections.NAME": [*keys(schema.SectionTable), *plugins("section", "`[sections.{}]`", {})],
        "feeds.NAME": plugins("feed", "`[feeds.{}]`", remote),
        "observers.NAME": ["### `[observers.notify]`", *keys(notify.Config)],
    }
    tables = [heading.removesuffix(".NAME") for heading in contents]
    yield from (SETTINGS_OPENING, "## Top level", "These keys go above the first table.")
    yield from keys(schema.Tables, without=tables)
    for name, (heading, paragraphs) in zip(tables, contents.items(), strict=True):
        yield from (f"## `[{heading}]`", description(schema.Tables, name), *paragraphs)
    yield from ("## Remote services", "A feed or a broker that calls a service takes these keys.")
    yield from keys(ServiceSettings)


def options(parameters: list[click.Parameter]) -> str:
    """Return a table of the options among these parameters."""
    rows = []
    for option in parameters:
        if not isinstance(option, click.Option) or option.hidden:
            continue
        context = click.Context(main)
        names, _ = option.get_help_record(context)
        meaning = option.help or ""
        extra = option.get_help_extra(context)
        if "default" in extra:
            meaning += f" The default is `{extra['default']}`."
        if option.required:
            meaning += " Required."
        rows.append(["`" + names.replace("|", "\\|") + "`", " ".join(meaning.split())])
    return table(["Option", "Meaning"], rows)


def commands_page() -> Iterator[str]:
    """Yield the paragraphs of command-list.md."""
    yield COMMANDS_OPENING
    links = {job: ", ".join(f"[`{n}`](#{n})" for n in names) for job, names in GROUPS.items()}
    yield table(["Job", "Commands"], [list(row) for row in links.items()])
    yield "## Options of every command"
    yield options([p for p in main.commands["run"].params if p.name in COMMON_OPTIONS])
    for job, names in GROUPS.items():
        yield f"## {job}"
        for name in names:
            command = main.commands[name]
            usage = " ".join(command.collect_usage_pieces(click.Context(command)))
            yield from (f"### `{name}`", f"`trader {name} {usage}`")
            yield from inspect.cleandoc(command.help).split("\n\n")
            yield options([p for p in command.params if p.name not in COMMON_OPTIONS])
            examples = textwrap.dedent(command.epilog.partition("Examples:\n")[2])
            yield f"```sh\n{examples}\n```"


def wrap(paragraph: str) -> str:
    """Wrap prose at 120 characters, and leave headings, tables and code as they are."""
    if paragraph.startswith(("#", "|", "```")):
        return paragraph
    return textwrap.fill(paragraph, 120, break_long_words=False, break_on_hyphens=False)


def pages() -> dict[Path, str]:
    """Return the path of each generated page, with the text that it should have."""
    folder = ROOT / "docs" / "reference"
    made = {"settings.md": settings_page(), "command-list.md": commands_page()}
    return {
        folder / name: "\n\n".join(map(wrap, filter(None, paragraphs))) + "\n"
        for name, paragraphs in made.items()
    }


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, encoding="utf-8", newline="\n")
