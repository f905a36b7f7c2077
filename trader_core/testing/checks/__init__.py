"""The checks behind `trader check` and `check_plugin`."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from trader_core.api.allocation import PortfolioStrategy
from trader_core.api.broker import Broker
from trader_core.api.feed import Feed
from trader_core.api.guard import Guard
from trader_core.api.instructions import Instructions
from trader_core.api.model import Model
from trader_core.api.plugin import Plugin
from trader_core.api.section import Context, Section
from trader_core.api.signals import SignalsStrategy
from trader_core.api.strategy import ModelStrategy, Strategy, is_an_agent
from trader_core.common.own_data import (
    CallRefused,
    CallsOnly,
    on_behalf_of,
    own_call_of,
    refuse_a_known_caller,
    refusing_calls,
)
from trader_core.prompt.strategy_block import section_of
from trader_core.testing.checks.agents import agent_checks
from trader_core.testing.checks.contracts import (
    CheckOptions,
    broker_checks,
    feed_checks,
    model_checks,
)
from trader_core.testing.checks.fingerprints import wording_matches
from trader_core.testing.checks.results import (
    HANGS,
    Check,
    CheckResult,
    explain_refusal,
    require,
    run_check,
    without_calls,
)
from trader_core.testing.checks.sections import section_checks
from trader_core.testing.checks.strategies import behaviour_checks


def run_checks(plugin: Plugin, options: CheckOptions) -> list[CheckResult]:
    """Run the checks for the plugin's kind, and return their results.

    Once a strategy or a guard hangs, or is stopped from opening a connection or starting a program,
    the remaining checks are left out: the same would happen in each.
    """
    results: list[CheckResult] = []
    for_each_call = isinstance(plugin, Strategy | Guard)
    kind = type(plugin)
    try:
        with refusing_calls(*banned_kinds(kind, allow_calls=options.allow_calls)):
            if for_each_call:
                refuse_a_known_caller(kind)
            checks = on_behalf_of(CallsOnly(kind), lambda: list(_checks(plugin, options)))
    except CallRefused as refusal:
        return [refused_start(refusal)]
    if for_each_call and not options.allow_calls:
        checks = list(without_calls(kind, checks))
    for check in checks:
        results.append(run_check(check, options.seconds, for_each_call=for_each_call))
        if for_each_call and (results[-1].detail or "").startswith(HANGS):
            break
        if for_each_call and own_call_of(kind) and not options.allow_calls:
            break
    return results


def banned_kinds(kind: type[Plugin], *, allow_calls: bool) -> list[type]:
    """Return the classes that may not open connections or start programs while `kind` is checked.

    That is `kind` itself, with a section's `for_portfolio`. It is empty with `allow_calls`, and for
    a feed, a model or a broker.
    """
    if allow_calls or not issubclass(kind, Strategy | Guard | Section):
        return []
    if issubclass(kind, Section) and kind.for_portfolio:
        return [kind, kind.for_portfolio]
    return [kind]


def refused_start(refusal: CallRefused) -> CheckResult:
    """Return "not tested" for a plugin that tried a connection or a program before any check."""
    return CheckResult("all checks", None, f"not tested: {explain_refusal(refusal)}")


def check_plugin(
    plugin: Plugin | type[Plugin],
    *,
    symbol: str | None = None,
    orders: bool = False,
    seconds: float = 20,
    context: Context | None = None,
    tables: Mapping[str, Sequence[Mapping[str, Any]]] | None = None,
    allow_calls: bool = False,
) -> None:
    """Raise AssertionError, saying what to change, unless the plugin passes every check.

    A class is built with its default settings. A feed, model or broker is really called: about
    `symbol`, and with `orders` a paper broker is sent a buy of one share, which is then cancelled.
    A section is also tried on `context`, and a strategy or a guard on `tables`, whose rows are
    about ACME from 2020 on. One of those three that opens a connection or starts a program is
    stopped before it does, unless `allow_calls`. What could not be tested gives a warning.
    """
    __tracebackhide__ = True
    options = CheckOptions(
        symbol,
        orders,
        seconds,
        contexts=lambda: [context] if context else [],
        tables=tables,
        allow_calls=allow_calls,
    )
    try:
        if isinstance(plugin, type):
            with refusing_calls(*banned_kinds(plugin, allow_calls=allow_calls)):
                plugin = build(plugin)
        results = run_checks(plugin, options)
    except CallRefused as refusal:
        results = [refused_start(refusal)]
    failures = [f"{result.check}: {result.detail}" for result in results if result.passed is False]
    if failures:
        raise AssertionError("\n".join([f"{plugin.stamp()} fails:", *failures]))
    for result in results:
        if result.passed is None:
            warnings.warn(f"{plugin.stamp()}: {result.check}: {result.detail}", stacklevel=2)


def build(kind: type[Plugin]) -> Plugin:
    """Return an instance of a plugin with its default settings.

    A setting without a default gets the first of its field's `examples`, if it has any.
    """
    needed = {
        field.alias or name: field.examples[0]
        for name, field in kind.Config.model_fields.items()
        if field.is_required() and field.examples
    }
    if issubclass(kind, ModelStrategy):
        needed |= {"model": "", "sections": ()}
    return on_behalf_of(kind, lambda: kind(kind.Config.model_validate(needed)))


def _check_instructions_are_used(plugin: ModelStrategy) -> None:
    """Fail if the system text is the same whatever the file in `instructions` says."""
    other = plugin.config.model_copy(update={"instructions": Instructions(text="A made-up task.")})
    require(
        type(plugin)(other).instructions() != plugin.instructions(),
        "Its book names a file in `instructions`, which never reaches the model. "
        "In `instructions()`, use `self.config.instructions.text` as the task where it is set.",
    )


def _checks(plugin: Plugin, options: CheckOptions) -> Iterator[Check]:
    """Yield the checks that apply to this kind of plugin."""
    match plugin:
        case ModelStrategy():
            yield from behaviour_checks(plugin, options)
            yield "wording matches its version", lambda: wording_matches("strategy", plugin)
            if isinstance(getattr(plugin.config, "instructions", None), Instructions):
                yield "uses its instructions", lambda: _check_instructions_are_used(plugin)
            if is_an_agent(plugin):
                yield from agent_checks(plugin, options)
        case PortfolioStrategy() | SignalsStrategy():
            yield from behaviour_checks(plugin, options)
        case Strategy():
            yield from behaviour_checks(plugin, options)
            block = section_of(type(plugin))(plugin.config)
            yield from (
                (f"its block: {name}", work) for name, work in section_checks(block, options)
            )
        case Guard():
            yield from behaviour_checks(plugin, options)
        case Section():
            yield from section_checks(plugin, options)
        case Feed():
            yield from feed_checks(plugin, options)
        case Model():
            yield from model_checks(plugin)
        case Broker():
            yield from broker_checks(plugin, options)
