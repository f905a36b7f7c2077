"""A short digest of each run, with its faults, sent through Apprise."""

from collections.abc import Iterator
from importlib.util import find_spec

from pydantic import Field

from trader_core import Cycle, InputError, ServiceError, Settings, fmt, hookimpl, secret

_MOST_PROBLEMS = 10


class Config(Settings):
    urls_env: str = Field(
        "TRADER_NOTIFY_URLS", description="The variable with Apprise URLs, separated by spaces."
    )
    only_faults: bool = Field(
        False, description="Send nothing unless there are faults or missed days."
    )


@hookimpl
def trader_cycle_finished(cycle: Cycle, config: Config) -> None:
    faults = sum(problem.fault for problem in cycle.problems)
    missed = any(problem.code == "missed_days" for problem in cycle.problems)
    findings = [f"{faults} fault(s)"] * bool(faults) + ["missed days"] * missed
    if config.only_faults and not findings:
        return
    if not find_spec("apprise"):
        raise InputError('this needs the notify extra: run pip install ".[notify]" in the clone.')
    import apprise

    targets = apprise.Apprise(asset=apprise.AppriseAsset(async_mode=False))
    for number, url in enumerate(secret(config.urls_env).split(), start=1):
        if not targets.add(url):
            raise InputError(f"URL {number} in {config.urls_env} is not one that Apprise knows.")
    delivered = targets.notify(
        title=f"trader {cycle.day}: {', '.join(findings) or 'no faults'}",
        body="\n".join(fmt.one_line(line, 400) for line in _digest(cycle)) or "Nothing to report.",
        notify_type=apprise.NotifyType.FAILURE if findings else apprise.NotifyType.INFO,
        body_format=apprise.NotifyFormat.TEXT,
    )
    if not delivered:
        raise ServiceError("the notification could not be delivered.")


def _digest(cycle: Cycle) -> Iterator[str]:
    problems = sorted(cycle.problems, key=lambda problem: problem.code != "missed_days")
    for problem in problems[:_MOST_PROBLEMS]:
        yield f"{'FAULT' if problem.fault else 'Warning'}: {problem}"
    if more := len(problems[_MOST_PROBLEMS:]):
        yield f"... and {more} more. See trader status."
    for book in cycle.books:
        roles = ["live" if book.live else "shadow", *(["stand-in"] if book.stand_in else [])]
        yield f"{book.name} ({', '.join(roles)}): {fmt.count(book.equity)}, {book.positions} held"
        if book.live:
            for fill in book.fills:
                yield (
                    f"Filled: {fill.side} {fill.quantity} {fill.symbol} at {fmt.price(fill.price)}"
                )
            for order in book.orders:
                yield f"Next open: {order.side} {order.quantity} {order.symbol}"
    yield from cycle.notes
