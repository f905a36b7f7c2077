"""What the book's limits permit today."""

from trader_core import Context, Facts, Section, fmt
from trader_plugins.sections.permissions import (
    CAUSES,
    OFF,
    facts_of,
    limits_of,
    symbol_lines,
    threshold,
    threshold_lines,
    trades_line,
)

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


_HELD: Facts = {"buy": "allowed", "sell": "min_hold_days", "held": True, "days_held": 2}
_GUARDS = [
    {"guard": "made_up", "change": "blocked", "reason": "A made-up reason."},
    {"guard": "made_up", "change": "shrunk", "reason": "A made-up reason.", "to": 50},
    {"guard": "made_up", "change": "sold", "reason": "A made-up reason.", "to": 100},
    {"guard": "made_up", "change": "raised", "reason": "A made-up reason.", "to": 95.5},
]
_OTHER_STATUSES: tuple[Facts, ...] = (
    {**_SAMPLE, "buy": "made_up", "guards": _GUARDS},
    {**_SAMPLE, "buy": "allowed", "days_since_exit": None},
    {**_SAMPLE, **_HELD, "sell": "allowed", "days_held": None},
    {**_SAMPLE, "buy": None, "ever_sold": False},
    *({**_SAMPLE, "buy": cause} for cause in [*CAUSES, "halted"]),
)
"""The statuses of a symbol that the first samples lack: guards, unknown counters, each cause."""
_ALL_OFF: Facts = {"min_hold_days": OFF, "cooldown_days": OFF, "weekly_trades": OFF}


class PortfolioLimits(Section):
    """The limits once, and then what is allowed for each symbol."""

    name = "limits"
    version = "1-portfolio"
    scope = "portfolio"
    uses = ()
    samples = (
        {
            **_SAMPLE,
            "max_position_pct": 25,
            "symbols": [
                {**_SAMPLE, "symbol": "MADE-UP-1"},
                {**_SAMPLE, "symbol": "MADE-UP-2"},
                {**_HELD, "symbol": "MADE-UP-3"},
                {**_HELD, "symbol": "MADE-UP-4", "sell": "allowed", "days_held": None},
            ],
        },
        {**_SAMPLE, "max_positions": OFF, "max_position_pct": OFF, "symbols": []},
    )
    added_samples = (
        {**_SAMPLE, "symbols": [{**one, "symbol": "MADE-UP"} for one in _OTHER_STATUSES]},
        {**_SAMPLE, **_ALL_OFF, "symbols": [_SAMPLE, _HELD]},
        {**_SAMPLE, "cooldown_days": OFF, "symbols": [_SAMPLE, _HELD]},
    )
    fingerprint_with_added = "2cd52511309d4079"

    def gather(self, context: Context) -> Facts | None:
        """Return the book's limits and counters, and each symbol's permissions."""
        if context.book is None:
            return None
        whole = context.book.permissions
        is_capped = "max_positions" in whole.limits.model_fields_set
        return {
            **limits_of(whole),
            "max_positions": whole.limits.max_positions if is_capped else OFF,
            "slots_used": whole.slots_used,
            "trades_this_week": whole.trades_this_week,
            "symbols": [
                {"symbol": symbol, **facts_of(view.permissions)}
                for symbol, view in context.books.items()
            ],
        }

    def render(self, facts: Facts) -> str:
        """Write the limits, and then one line for each group of symbols with the same status."""
        symbols_by_status: dict[str, list[str]] = {}
        for one in facts["symbols"] or ():
            wait, allowed = symbol_lines(one, facts)
            has_a_wait = facts["cooldown_days" if one["held"] is False else "min_hold_days"] != OFF
            text = ". ".join([wait, *allowed] if wait and has_a_wait else allowed)
            symbols_by_status.setdefault(text, []).append(fmt.text(one["symbol"]))
        cap = threshold(facts["max_position_pct"], 1)
        return "\n".join(
            [
                f"Largest weight of a symbol, in percent: {cap}",
                f"Positions and pending buys: {fmt.count(facts['slots_used'])} "
                f"(cap: {threshold(facts['max_positions'], 0)})",
                trades_line(facts),
                *threshold_lines(facts),
                *(f"- {', '.join(symbols)}. {text}" for text, symbols in symbols_by_status.items()),
            ]
        )


class LimitsInForce(Section):
    """Counters against their limits, and whether buying and selling are allowed."""

    name = "limits"
    version = "1"
    scope = "book"
    uses = ()
    for_portfolio = PortfolioLimits
    samples = (
        _SAMPLE,
        {**_SAMPLE, "buy": "already_held", "sell": "min_hold_days", "held": True, "days_held": 2},
        {**_SAMPLE, "buy": "allowed", "ever_sold": False, "weekly_trades": OFF},
        {**_SAMPLE, "buy": "allowed", "cooldown_days": OFF, "min_confidence": OFF},
        *({**_SAMPLE, "buy": cause, "stop_loss_pct": OFF} for cause in [*CAUSES, "halted"]),
    )
    added_samples = (*_OTHER_STATUSES, {**_SAMPLE, **_HELD, **_ALL_OFF})
    fingerprint_with_added = "6453b931688c2543"

    def gather(self, context: Context) -> Facts | None:
        """Return the book's limits, its counters, and what blocks a buy or sale of the symbol."""
        if context.book is None:
            return None
        return facts_of(context.book.permissions) | limits_of(context.book.permissions)

    def render(self, facts: Facts) -> str:
        """Write each limit, how much of it is used, and whether the symbol may be traded today."""
        wait, allowed = symbol_lines(facts, facts)
        return "\n".join(
            [
                f"Positions and pending buys: {fmt.count(facts['slots_used'])} "
                f"of {fmt.count(facts['max_positions'])}",
                trades_line(facts),
                wait or "This book has never sold the symbol, so no cooldown applies.",
                *threshold_lines(facts),
                *allowed,
            ]
        )
