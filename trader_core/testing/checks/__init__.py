"""The checks behind `trader check` and `check_plugin`."""

from collections.abc import Iterator

from trader_core.api.broker import Broker
from trader_core.api.feed import Feed
from trader_core.api.model import Model
from trader_core.api.plugin import Plugin
from trader_core.api.section import Section
from trader_core.api.strategy import ModelStrategy, Strategy
from trader_core.prompt.strategy_block import section_of
from trader_core.testing.checks.contracts import Probe, broker_checks, feed_checks, model_checks
from trader_core.testing.checks.fingerprints import wording_matches
from trader_core.testing.checks.results import Check, Result, outcome_of
from trader_core.testing.checks.sections import section_checks
from trader_core.testing.checks.strategies import strategy_checks


def run_checks(plugin: Plugin, probe: Probe) -> list[Result]:
    return [outcome_of(check, probe.seconds) for check in _checks(plugin, probe)]


def check_plugin(
    plugin: Plugin | type[Plugin],
    *,
    symbol: str | None = None,
    orders: bool = False,
    seconds: float = 20,
) -> None:
    """Raise AssertionError, saying what to change, unless the plugin passes every check.

    A class is built with its default settings. A feed, model or broker is really called: about
    `symbol`, and with `orders` a paper broker is sent a buy of one share, which is then cancelled.
    """
    __tracebackhide__ = True
    results = run_checks(
        build(plugin) if isinstance(plugin, type) else plugin, Probe(symbol, orders, seconds)
    )
    if failures := [f"{result.check}: {result.detail}" for result in results if not result.passed]:
        raise AssertionError("\n".join([f"{plugin.stamp()} fails:", *failures]))


def build(kind: type[Plugin]) -> Plugin:
    needed = {"model": "", "sections": ()} if issubclass(kind, ModelStrategy) else {}
    return kind(kind.Config.model_validate(needed))


def _checks(plugin: Plugin, probe: Probe) -> Iterator[Check]:
    match plugin:
        case ModelStrategy():
            yield from strategy_checks(plugin)
            yield "wording matches its version", lambda: wording_matches("strategy", plugin)
        case Strategy():
            yield from strategy_checks(plugin)
            block = section_of(type(plugin))(plugin.config)
            yield from ((f"its block: {name}", work) for name, work in section_checks(block))
        case Section():
            yield from section_checks(plugin)
        case Feed():
            yield from feed_checks(plugin, probe)
        case Model():
            yield from model_checks(plugin)
        case Broker():
            yield from broker_checks(plugin, probe)
