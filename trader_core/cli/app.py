"""What every command shares: the config and journal options, logging, and exit codes."""

import logging
import shlex
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass
from functools import cached_property, wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from trader_core.api.errors import InputError
from trader_core.api.fmt import printable
from trader_core.api.secrets import redact
from trader_core.common.clock import utc_now
from trader_core.common.problems import CutShort

if TYPE_CHECKING:
    from trader_core.cli.output import Output
    from trader_core.config.build import Builder
    from trader_core.config.file import ConfigFile
    from trader_core.config.registry import Registry
    from trader_core.research import Project, Results
    from trader_core.tools.catalogue import Catalogue

DEFAULT_CONFIG = Path("trader.toml")
PATH = click.Path(path_type=Path)


@dataclass
class App:
    """What a command is given: the common options, the output, and what they lead to.

    The config, the plugins and the journal are loaded only when a command first asks for them.
    """

    config_option: Path | None
    journal_option: Path | None
    json: bool
    out: "Output"

    @property
    def config_path(self) -> Path:
        """The config's path: that of --config, or else trader.toml."""
        return self.config_option or DEFAULT_CONFIG

    def command_line(self, *words: str) -> str:
        """Return a `trader` command for the user to copy, with the --config that this one got."""
        config = ["--config", str(self.config_option)] if self.config_option else []
        return shlex.join(["trader", *words, *config])

    @property
    def has_config(self) -> bool:
        """Whether --config was given, or trader.toml is in the current folder."""
        return bool(self.config_option) or DEFAULT_CONFIG.exists()

    @cached_property
    def config(self) -> "ConfigFile":
        """The config file, read on first use."""
        from trader_core.config.file import ConfigFile

        return ConfigFile.read(self.config_path)

    @property
    def project(self) -> "Project":
        """The config as a `Project`, the class through which Python code runs backtests."""
        from trader_core.research import Project

        return Project(self.config)

    @contextmanager
    def starting_a_run(self) -> Iterator[None]:
        """Have an error in the block, such as a broken config, show as a failed run in reports."""
        try:
            yield
        except Exception as error:
            from trader_core.research.publishing import publish_a_failed_run

            publish_a_failed_run(*self.journal_and_page(), error, utc_now())
            raise

    def journal_and_page(self) -> tuple[Path, Path | None]:
        """Return the journal and any `report` that the config names for it, even a broken one."""
        from trader_core.config.file import paths_in_a_broken_config

        try:
            own, page = self.config.tables.journal, self.config.tables.report
        except Exception:
            own, page = paths_in_a_broken_config(self.config_path)
        journal = self.journal_option or own
        return journal, page if journal.resolve() == own.resolve() else None

    def look_past_a_broken_config(self) -> None:
        """Take the journal from a config that cannot be read, if a run has failed on that."""
        try:
            self.journal  # noqa: B018
        except InputError:
            from trader_core.config.file import paths_in_a_broken_config
            from trader_core.journal.failed_runs import failed_run

            journal, _ = paths_in_a_broken_config(self.config_path)
            if not failed_run(journal):
                raise
            self.journal = journal

    @property
    def results(self) -> "Results":
        """The journal, opened for reading."""
        from trader_core.research import open_journal

        return open_journal(self.journal)

    @cached_property
    def builder(self) -> "Builder":
        """The builder of the config's books, feeds and models."""
        from trader_core.config.build import Builder

        return Builder(self.config)

    @property
    def catalogue(self) -> "Catalogue":
        """The installed plugins, with the config's settings for them if there is a config."""
        from trader_core.tools.catalogue import Catalogue

        if self.has_config:
            return Catalogue(self.builder.registry, self.builder)
        return Catalogue(self.registry, None)

    @property
    def registry(self) -> "Registry":
        """The installed plugins, and those of the config's files that still load."""
        from trader_core.config.registry import Registry, file_source

        files = self.config.tables.plugins if self.has_config else ()
        return Registry.load([file_source(file) for file in files])

    @cached_property
    def journal(self) -> Path:
        """The journal's path: that of --journal, else the config's, else trader.db.

        It is found without loading a plugin, so that reports work whatever is installed.
        """
        if self.journal_option:
            return self.journal_option
        return self.config.tables.journal if self.has_config else Path("trader.db")


def command(
    examples: str, name: str | None = None, *, reports: bool = True, changes_books: bool = False
) -> Callable[[Callable[..., bool | None]], click.Command]:
    """Return a decorator that makes a click command of a function that takes an `App`.

    The function returns True if it found faults, which makes the exit code 1. The command gets the
    common options, and `examples` in its help. With `reports` it also takes --json. With
    `changes_books`, the HTML report that the config names is rewritten after it.
    """

    def decorate(function: Callable[..., bool | None]) -> click.Command:
        @wraps(function)
        def invoke(config: Path | None, journal: Path | None, verbose: int, **options: Any) -> None:
            from trader_core.cli.output import Output

            app = App(config, journal, options.pop("json", False), Output(sys.stdout))
            try:
                _refuse_contradictions(app, options)
                # What a plugin prints must not end up inside JSON or CSV.
                with _logging_to_stderr(verbose), redirect_stdout(sys.stderr):
                    faults = function(app, **options)
                    if changes_books and _rewrite_page(app):
                        faults = True
            except BrokenPipeError:
                raise
            except CutShort as error:
                click.echo(f"Fault: {printable(redact(str(error)))}", err=True)
                sys.exit(1)
            except (InputError, OSError) as error:
                message = str(error)
                if isinstance(error, OSError) and error.filename:
                    message = f"{error.filename}: {error.args[-1]}."
                click.echo(f"Error: {printable(redact(message))}", err=True)
                sys.exit(2)
            sys.exit(1 if faults else 0)

        lines = "\n".join(f"  {line.strip()}" for line in examples.strip().splitlines())
        made = click.command(name or function.__name__, epilog=f"\b\nExamples:\n{lines}")(invoke)
        if reports:
            made.params.append(click.Option(["--json"], is_flag=True, help="Print JSON alone."))
        made.params += [
            click.Option(["--config"], type=PATH, help="The config file.  [default: trader.toml]"),
            click.Option(["--journal"], type=PATH, help="The journal, in place of the usual one."),
            click.Option(["-v", "--verbose"], count=True, help="Log what happens; twice for more."),
        ]
        return made

    return decorate


def _rewrite_page(app: App) -> bool:
    """Rewrite the config's HTML report. If that fails, print the fault and return True.

    Nothing is done if the config is gone, or names no `report` for this journal.
    """
    from trader_core.cli.output import print_problems

    journal, page = app.journal_and_page()
    if page is None:
        return False
    from trader_core.research.publishing import rewrite_page

    return print_problems(rewrite_page(journal, page))


def _refuse_contradictions(app: App, options: Mapping[str, Any]) -> None:
    """Raise InputError if --from is after --to, or if both --json and --csv are given."""
    first, last = options.get("first"), options.get("last")
    if first and last and first > last:
        raise InputError(f"--from {first} is after --to {last}. Swap them.")
    if app.json and options.get("as_csv"):
        raise InputError("Choose one of --json and --csv.")


class _RedactingFormatter(logging.Formatter):
    """A log formatter that takes out secrets and control characters."""

    def format(self, record: logging.LogRecord) -> str:
        """Format a record without secrets or control characters. A plain one is only its text."""
        text = record.getMessage() if getattr(record, "is_plain", False) else super().format(record)
        return printable(redact(text))


@contextmanager
def _logging_to_stderr(verbosity: int) -> Iterator[None]:
    """Log to standard error while the block runs: warnings, or with -v info, or with -vv debug.

    Libraries stay at warnings: below that, some of them log their requests' headers.
    """
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_RedactingFormatter("%(asctime)s %(levelname)s %(name)s: %(message)s"))
    for package in ("trader_core", "trader_plugins"):
        logging.getLogger(package).setLevel(max(logging.WARNING - 10 * verbosity, logging.DEBUG))
    logging.root.addHandler(handler)
    try:
        yield
    finally:
        logging.root.removeHandler(handler)
