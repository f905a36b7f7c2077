"""The commands `plugins`, `new-plugin` and `check`."""

import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import click

from trader_core.api import fmt
from trader_core.cli.app import PATH, App, command


@command("trader plugins\ntrader plugins news")
@click.argument("name", required=False)
def plugins(app: App, name: str | None) -> None:
    """List the plugins, or show one with its settings and sample block."""
    from trader_core.report.tables import ReportTable

    catalogue = app.catalogue
    rows = catalogue.details(name) if name else catalogue.listing()
    if app.json:
        app.out.json(rows)
    elif name:
        for row in rows:
            _show_plugin(app, row)
    else:
        lines = [
            [
                row["name"],
                row["kind"],
                fmt.text(row["version"]),
                row["distribution"],
                "yes" if row["used"] else "",
            ]
            for row in rows
        ]
        app.out.table(
            ReportTable("", ["Name", "Kind", "Version", "Distribution", "Used"], lines, 5)
        )
        app.out.items(dict.fromkeys(row["error"] for row in rows if row["error"]))


def _show_plugin(app: App, row: Mapping[str, Any]) -> None:
    """Print a plugin's description, its settings and its sample block."""
    from trader_core.report.tables import ReportTable

    app.out.heading(
        f"{row['name']}@{fmt.text(row['version'])}: {row['kind']} from {row['distribution']}"
    )
    app.out.say("\n".join(filter(None, [row["description"], row["error"]])))
    settings = [[s["name"], s["default"], s["description"] or ""] for s in row["settings"]]
    app.out.table(ReportTable("", ["Setting", "Default", "Meaning"], settings, 3))
    if row["sample"]:
        app.out.say("\nOn made-up facts:", "dim")
        app.out.raw(row["sample"])


@command("trader new-plugin my-idea --kind strategy", "new-plugin", reports=False)
@click.argument("folder", metavar="DIR", type=PATH)
@click.option(
    "--kind",
    type=click.Choice(["strategy", "portfolio", "forecast", "agent", "section", "guard", "feed"]),
    required=True,
    help="What the plugin is to be.",
)
def new_plugin(app: App, folder: Path, kind: str) -> None:
    """Write a plugin package, with its entry point and tests."""
    from trader_core.tools.new_plugin import write_plugin

    config = write_plugin(folder, kind)
    app.out.raw(
        f"Wrote {folder}. Install and test it:\n\n"
        f'  cd {shlex.quote(str(folder))}\n  pip install -e ".[test]"\n  pytest\n\n'
        f"Then enable it in trader.toml:\n\n{config}"
    )


@command("trader check\ntrader check my_idea")
@click.argument("name", required=False)
@click.option("--orders", is_flag=True, help="Let a named paper broker place and cancel orders.")
@click.option(
    "--allow-calls",
    is_flag=True,
    help="Let strategies, guards and sections open connections and start programs.",
)
@click.option(
    "--timeout",
    type=click.FloatRange(0, 86_400, min_open=True),
    metavar="SECONDS",
    help="How long a plugin may take to answer.",
)
def check(
    app: App, name: str | None, orders: bool, allow_calls: bool, timeout: float | None
) -> bool:
    """Check plugins for look-ahead, invented numbers and broken contracts.

    A model, a broker or a remote feed is called only when it is named and the config uses it.
    """
    rows = app.catalogue.check(name, orders=orders, seconds=timeout, allow_calls=allow_calls)
    if app.json:
        app.out.json(rows)
    else:
        for row in rows:
            _show_checks(app, row, in_full=bool(name))
    return any(row["passed"] is False for row in rows)


def _show_checks(app: App, row: Mapping[str, Any], *, in_full: bool) -> None:
    """Print how a plugin did in its checks, and list those that need a look or, `in_full`, all."""
    checks = row["checks"]
    if row["passed"] is None:
        mark = "partly" if any(result["passed"] for result in checks) else "skipped"
    else:
        mark = "ok" if row["passed"] else "FAILED"
    style = "bold" if mark == "FAILED" else ""
    app.out.say(f"{mark:8}{row['kind']} {row['name']} ({row['distribution']})", style)
    if in_full:
        listed = checks
    elif mark == "partly":
        listed = [result for result in checks if result["passed"] is None][:1]
    else:
        listed = [result for result in checks if result["passed"] is False]
    app.out.items(": ".join(filter(None, [result["check"], result["detail"]])) for result in listed)
