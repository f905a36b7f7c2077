"""A short digest of each run, with its faults, sent through Apprise."""

import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib.util import find_spec
from typing import Any

from pydantic import Field

from trader_core import Cycle, InputError, ServiceError, Settings, fmt, hookimpl, secret
from trader_plugins.http import Deadline, NoAnswer
from trader_plugins.http.proxy import direct_to_loopback, proxy_for, through

_MOST_PROBLEMS = 10
_LONGEST_SECONDS = 28  # The core waits 30 for an observer.


class Config(Settings):
    """The settings of the notifications."""

    urls_env: str = Field(
        "TRADER_NOTIFY_URLS",
        description="The environment variable that holds the Apprise URLs, separated by spaces.",
    )
    only_faults: bool = Field(
        False, description="Send nothing unless there are faults or missed days."
    )


@hookimpl
def trader_cycle_finished(cycle: Cycle, config: Config) -> None:
    """Send the run's digest to every URL at once. Raise if any delivery fails."""
    faults = sum(problem.fault for problem in cycle.problems)
    findings = []
    if faults:
        findings.append(f"{faults} fault(s)")
    if any(problem.code == "missed_days" for problem in cycle.problems):
        findings.append("missed days")
    if config.only_faults and not findings:
        return
    if not find_spec("apprise"):
        raise InputError('this needs the notify extra: run pip install ".[notify]" in the clone.')
    import apprise

    urls = secret(config.urls_env).split()
    # With a timeout of its own, Apprise sends on a thread that keeps the process from ending.
    asset = apprise.AppriseAsset(async_mode=False, service_timeout=0)
    senders = [apprise.Apprise(asset=asset) for _ in urls]
    for number, (sender, url) in enumerate(zip(senders, urls, strict=True), start=1):
        if not sender.add(url):
            raise InputError(f"URL {number} in {config.urls_env} is not one that Apprise knows.")
    deliver = partial(
        _deliver,
        title=f"trader {cycle.day}: {', '.join(findings) or 'no faults'}",
        body="\n".join(fmt.one_line(line, 400) for line in _digest(cycle)) or "Nothing to report.",
        notify_type=apprise.NotifyType.FAILURE if findings else apprise.NotifyType.INFO,
        body_format=apprise.NotifyFormat.TEXT,
    )
    with direct_to_loopback(map(_proxy_address, senders)), ThreadPoolExecutor(len(urls)) as pool:
        failures = list(filter(None, pool.map(deliver, range(1, len(urls) + 1), senders)))
    if failures:
        raise ServiceError(f"the notification could not be delivered: {'; '.join(failures)}.")


def _deliver(number: int, sender: Any, **message: Any) -> str | None:
    """Send the message to one URL. Return what went wrong, or None if it was delivered.

    `sender` is the Apprise object for that URL, which an error names only by its `number`. Each
    recipient gets the URL's connect and read timeouts together.
    """
    name = f"URL {number}"
    target = sender[0]
    seconds = min(sum(target.request_timeout) * max(len(target), 1), _LONGEST_SECONDS)
    try:
        if Deadline(name, seconds).run(partial(sender.notify, **message)):
            return None
        failure = f"{name} failed"
    except NoAnswer as silence:
        failure = str(silence)
    address = _proxy_address(sender)
    # A hosted service's URL does not show that it is reached by HTTPS.
    proxy = proxy_for(address) or proxy_for(address.replace("http:", "https:", 1))
    return f"{failure} (web requests go {through(proxy)})" if proxy else failure


def _proxy_address(sender: Any) -> str:
    """Return the scheme and host by which a sender's proxy is chosen.

    Many URLs have no host, or a token in its place. Their host is given as "none".
    """
    target = sender[0]
    host = target.host if re.fullmatch(r"[\w.-]+|\[[0-9a-f:.]+\]", target.host or "") else "none"
    return f"{'https' if target.secure else 'http'}://{host}"


def _digest(cycle: Cycle) -> Iterator[str]:
    """Yield the message's lines: problems, books, the live one's trades, forecasts and notes."""
    problems = sorted(cycle.problems, key=lambda problem: problem.code != "missed_days")
    for problem in problems[:_MOST_PROBLEMS]:
        yield f"{'FAULT' if problem.fault else 'Warning'}: {problem}"
    if more := len(problems[_MOST_PROBLEMS:]):
        yield f"... and {more} more. See trader status."
    for book in cycle.books:
        roles = ["live" if book.live else "shadow"]
        if book.stand_in:
            roles.append("stand-in")
        yield f"{book.name} ({', '.join(roles)}): {fmt.count(book.equity)}, {book.positions} held"
        if book.live:
            for fill in book.fills:
                yield (
                    f"Filled: {fill.side} {fill.quantity} {fill.symbol} at {fmt.price(fill.price)}"
                )
            for order in book.orders:
                yield f"Next open: {order.side} {order.quantity} {order.symbol}"
    for forecast in cycle.forecasts:
        role = "forecast, stand-in" if forecast.stand_in else "forecast"
        yield f"{forecast.name} ({role}): {forecast.outlooks} outlook(s), {forecast.faults} faulted"
    yield from cycle.notes
