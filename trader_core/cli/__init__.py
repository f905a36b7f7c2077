"""The `trader` command. It parses, calls and prints; each command imports what it needs."""

import atexit
import gc

import click

from trader_core.cli import (
    batches,
    compare,
    interventions,
    operations,
    plugins,
    records,
    replay,
    skill,
    start,
    sweep,
    trading,
    tries,
)


@click.group(
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 80},
    epilog="""\b
Examples:
  trader demo                  see it work, with no key and no network
  trader init; trader doctor   write a config, and check it
  trader run                   take every book through the day
  trader compare               who is ahead, and is it more than luck?

\b
Exit codes: 0 fine; 1 finished, with faults or a failed check;
2 bad usage, config or input, with nothing changed.""",
)
@click.version_option(package_name="trader-core", prog_name="trader")
def main() -> None:
    """Trade stocks with a language model, and find out whether that is any good."""


# Otherwise the interpreter spends a tenth of a second collecting pandas on its way out.
atexit.register(gc.freeze)
# At the usual threshold it also walks the libraries again and again while they are imported.
gc.set_threshold(50_000)

_MODULES = (
    start,
    trading,
    sweep,
    batches,
    compare,
    skill,
    tries,
    records,
    replay,
    operations,
    interventions,
    plugins,
)
for module in _MODULES:
    for command in vars(module).values():
        if isinstance(command, click.Command):
            main.add_command(command)
