"""The facts and the wording that the two `limits` sections share."""

from trader_core import Facts, Permissions, fmt

OFF = "off"
CAUSES = {
    "already_held": "the symbol is already held",
    "not_held": "no shares are held",
    "order_pending": "an order is pending",
    "cooldown_days": "the wait after the last exit",
    "min_hold_days": "the minimum holding period",
    "weekly_trades": "the weekly cap on trades",
    "max_positions": "every position slot is taken",
}


def facts_of(permissions: Permissions) -> dict[str, object]:
    """Return one symbol's `Permissions` as a dict, without the limits.

    `buy` and `sell` are each "allowed", or the name of what blocks it, such as "max_positions".
    """
    facts = permissions._asdict()
    del facts["limits"]
    facts["guards"] = [change._asdict() for change in permissions.guards]
    return {
        "buy": facts.pop("buy_blocked_by") or "allowed",
        "sell": facts.pop("sell_blocked_by") or "allowed",
        **facts,
    }


def limits_of(permissions: Permissions) -> dict[str, object]:
    """Return the book's limits by name, with `OFF` for each that is not in force."""
    limits = permissions.limits.model_dump()
    limits["stop_loss_pct"] = limits["stop_loss_pct"] or None
    return {name: OFF if value is None else value for name, value in limits.items()}


def trades_line(facts: Facts) -> str:
    """Return the line on this week's trades and their cap."""
    cap = facts["weekly_trades"]
    of = " (the weekly cap is off)" if cap == OFF else f" of {fmt.count(cap)}"
    return f"Trades this week: {fmt.count(facts['trades_this_week'])}{of}"


def threshold_lines(facts: Facts) -> list[str]:
    """Return the lines on the minimum confidence and on the stop loss."""
    return [
        f"Minimum confidence to trade: {threshold(facts['min_confidence'], 2)}",
        f"Stop loss on a buy, in percent: {threshold(facts['stop_loss_pct'], 1)}",
    ]


def symbol_lines(facts: Facts, limits: Facts) -> tuple[str | None, list[str]]:
    """Return the line on a symbol's minimum hold or cooldown, and those on what is allowed.

    The first is None if the book neither holds the symbol nor has ever sold it.
    """
    buy, sell = facts["buy"], facts["sell"]
    wait_line = None
    if facts["held"] is not False:
        days, wait = facts["days_held"], limits["min_hold_days"]
        wait_line = f"Trading days held: {_wait_text(days, wait, 'minimum hold')}"
        sell = _block_if_unknown(sell, days, wait, "min_hold_days")
    elif facts["ever_sold"] is not False:
        days, wait = facts["days_since_exit"], limits["cooldown_days"]
        wait_line = f"Trading days since the last exit: {_wait_text(days, wait, 'cooldown')}"
        buy = _block_if_unknown(buy, days, wait, "cooldown_days")
    guards = facts["guards"] or ()
    by_a_guard = buy is not None and any(change["guard"] == buy for change in guards)
    return wait_line, [
        f"Buying: {f'blocked (the guard {buy})' if by_a_guard else _permission_text(buy)}",
        f"Selling: {_permission_text(sell)}",
        *map(_guard_line, guards),
    ]


def _guard_line(change: Facts) -> str:
    """Return the line on what one guard would do today, and its reason."""
    does = {
        "blocked": "blocks a buy",
        "shrunk": f"cuts a buy to {fmt.number(change['to'], 0)}% of the usual size",
        "sold": f"wants to sell {fmt.number(change['to'], 0)}% of the position today",
        "raised": f"raises the stop to {fmt.price(change['to'])}",
    }
    guard, effect = fmt.text(change["guard"]), does.get(change["change"], fmt.ABSENT)
    return f"The guard {guard} {effect}: {fmt.quote(change['reason'])}"


def threshold(value: float | str | None, decimals: int) -> str:
    """Format a limit with that many decimals, or as `off`."""
    return OFF if value == OFF else fmt.number(value, decimals)


def _wait_text(days: int | None, wait: int | str | None, limit: str) -> str:
    """Format the days passed of a wait: `2 (cooldown: 5; days to wait: 3)`.

    `limit` is the wait's name, and `wait` is its length in days, or "off".
    """
    if isinstance(wait, str):
        return f"{fmt.count(days)} (the {limit} is off)"
    left = None if days is None or wait is None else max(wait - days, 0)
    return f"{fmt.count(days)} ({limit}: {fmt.count(wait)}; days to wait: {fmt.count(left)})"


def _block_if_unknown(state: str | None, days: int | None, wait: object, cause: str) -> str | None:
    """Return `state`, but `cause` in place of "allowed" if the wait cannot be shown to be over.

    That is so if its length, `wait`, is unknown, or if there is one and the `days` passed are.
    `cause` is the name of the limit, such as "cooldown_days".
    """
    unknown = wait is None or (days is None and wait not in (OFF, 0))
    return cause if unknown and state == "allowed" else state


def _permission_text(state: str | None) -> str:
    """Format a permission as "allowed", or as "blocked" with its cause in words."""
    if state == "allowed":
        return state
    cause = CAUSES.get(state, "entries are suspended") if state else fmt.ABSENT
    return f"blocked ({cause})"
