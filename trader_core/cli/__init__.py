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

GROUPS = {
    "Start": ["demo", "init", "doctor"],
    "Trade": ["run", "daemon", "status"],
    "Try ideas": ["backtest", "score", "sweep", "replay", "prompt", "batches"],
    "Get answers": ["compare", "skill", "tries"],
    "Look at the records": ["decisions", "trades", "why", "export", "verify"],
    "Step in": ["halt", "resume", "sell", "deposit", "withdraw", "settle", "rename", "recover"],
    "Write plugins": ["plugins", "new-plugin", "check"],
}
"""The names of the commands, by the job that they do."""


class _ByJob(click.Group):
    """A group whose help lists its commands by job."""

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """Write a section for each of `GROUPS`, with the first sentence of each command's help."""
        width = max(map(len, self.commands))
        for job, names in GROUPS.items():
            with formatter.section(job):
                formatter.write_dl(
                    [(n.ljust(width), self.commands[n].get_short_help_str(120)) for n in names]
                )


@click.group(
    cls=_ByJob,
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
