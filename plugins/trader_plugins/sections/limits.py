"""What the book's limits permit today."""

from trader_core import Context, Facts, Section, fmt

_OFF = "off"
_CAUSES = {
    "already_held": "the symbol is already held",
    "not_held": "no shares are held",
    "order_pending": "an order is pending",
    "cooldown_days": "the wait after the last exit",
    "min_hold_days": "the minimum holding period",
    "weekly_trades": "the weekly cap on trades",
    "max_positions": "every position slot is taken",
}
_SAMPLE: Facts = {
    "buy": "cooldown_days",
    "sell": "not_held",
    "held": False,
    "ever_sold": True,
    "days_since_exit": 4,
    "trades_this_week": 2,
    "slots_used": 3,
    "max_positions": 10,
    "min_confidence": 0.6,
    "stop_loss_pct": 10,
    "min_hold_days": 5,
    "cooldown_days": 10,
    "weekly_trades": 5,
    "guards": None,
}


class LimitsInForce(Section):
    """Counters against their limits, and whether buying and selling are allowed."""

    name = "limits"
    version = "1"
    scope = "book"
    uses = ()
    samples = (
        _SAMPLE,
        {**_SAMPLE, "buy": "already_held", "sell": "min_hold_days", "held": True, "days_held": 2},
        {**_SAMPLE, "buy": "allowed", "ever_sold": False, "weekly_trades": _OFF},
        {**_SAMPLE, "buy": "allowed", "cooldown_days": _OFF, "min_confidence": _OFF},
        *({**_SAMPLE, "buy": cause, "stop_loss_pct": _OFF} for cause in [*_CAUSES, "halted"]),
    )

    def gather(self, context: Context) -> Facts | None:
        if context.book is None:
            return None
        facts = context.book.permissions._asdict()
        limits = facts.pop("limits").model_dump()
        facts["guards"] = [change._asdict() for change in facts["guards"]]
        limits["stop_loss_pct"] = limits["stop_loss_pct"] or None
        return {
            "buy": facts.pop("buy_blocked_by") or "allowed",
            "sell": facts.pop("sell_blocked_by") or "allowed",
            **facts,
            **{name: _OFF if value is None else value for name, value in limits.items()},
        }

    def render(self, facts: Facts) -> str:
        buy, sell = facts["buy"], facts["sell"]
        lines = [
            f"Positions and pending buys: {fmt.count(facts['slots_used'])} "
            f"of {fmt.count(facts['max_positions'])}",
            f"Trades this week: {fmt.count(facts['trades_this_week'])}"
            + (
                " (the weekly cap is off)"
                if facts["weekly_trades"] == _OFF
                else f" of {fmt.count(facts['weekly_trades'])}"
            ),
        ]
        if facts["held"] is not False:
            days, wait = facts["days_held"], facts["min_hold_days"]
            lines.append(f"Trading days held: {_waiting(days, wait, 'minimum hold')}")
            sell = _unless_unknown(sell, days, wait, "min_hold_days")
        elif facts["ever_sold"] is not False:
            days, wait = facts["days_since_exit"], facts["cooldown_days"]
            lines.append(f"Trading days since the last exit: {_waiting(days, wait, 'cooldown')}")
            buy = _unless_unknown(buy, days, wait, "cooldown_days")
        else:
            lines.append("This book has never sold the symbol, so no cooldown applies.")
        guards = facts["guards"] or ()
        by_a_guard = any(change["guard"] == buy for change in guards)
        return "\n".join(
            [
                *lines,
                f"Minimum confidence to trade: {_threshold(facts['min_confidence'], 2)}",
                f"Stop loss on a buy, in percent: {_threshold(facts['stop_loss_pct'], 1)}",
                f"Buying: {f'blocked (the guard {buy})' if by_a_guard else _verdict(buy)}",
                f"Selling: {_verdict(sell)}",
                *map(_guard_line, guards),
            ]
        )


def _guard_line(change: Facts) -> str:
    does = {
        "blocked": "blocks a buy",
        "shrunk": f"cuts a buy to {fmt.number(change['to'], 0)}% of the usual size",
        "sold": f"wants to sell {fmt.number(change['to'], 0)}% of the position today",
        "raised": f"raises the stop to {fmt.price(change['to'])}",
    }
    return f"The guard {change['guard']} {does[change['change']]}: {fmt.quote(change['reason'])}"


def _threshold(value: float | str | None, decimals: int) -> str:
    return _OFF if value == _OFF else fmt.number(value, decimals)


def _waiting(days: int | None, wait: int | str | None, limit: str) -> str:
    if isinstance(wait, str):
        return f"{fmt.count(days)} (the {limit} is off)"
    left = None if days is None or wait is None else max(wait - days, 0)
    return f"{fmt.count(days)} ({limit}: {fmt.count(wait)}; days to wait: {fmt.count(left)})"


def _unless_unknown(state: str | None, days: int | None, wait: object, cause: str) -> str | None:
    unknown = wait is None or (days is None and wait not in (_OFF, 0))
    return cause if unknown and state == "allowed" else state


def _verdict(state: str | None) -> str:
    if state == "allowed":
        return state
    return f"blocked ({_CAUSES.get(state, 'entries are suspended') if state else fmt.ABSENT})"
