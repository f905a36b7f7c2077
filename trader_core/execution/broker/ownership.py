"""Makes sure that no other journal, and no lost copy of this one, is trading the account."""

import hashlib
import re
import secrets
from collections import defaultdict
from collections.abc import Mapping, Sequence
from decimal import Decimal
from pathlib import Path

from trader_core.api.broker import AccountOrder
from trader_core.api.errors import InputError
from trader_core.books.book import ZERO, Book
from trader_core.journal.journal import Journal

_TAG = re.compile(r"trader-[0-9a-f]{8}(?=-)")
_NAMED = 8


def new_tag(path: Path) -> str:
    """Half of it stands for the journal's place, so that its successor knows its orders."""
    return _place(path) + secrets.token_hex(2)


def tag_of(client_id: str) -> str | None:
    return found[0] if (found := _TAG.match(client_id)) else None


def _place(path: Path) -> str:
    return f"trader-{hashlib.sha256(bytes(path.resolve())).hexdigest()[:4]}"


def unknown_orders(
    journal: Journal,
    book: Book | None,
    orders: Sequence[AccountOrder],
    shares: Mapping[str, Decimal],
    *,
    shared: bool,
) -> list[AccountOrder]:
    """Of orders that the journal does not know, return those that it must, oldest first.

    Those of another journal matter while it has an open order or shares, unless it is `shared`.
    """
    state, by_tag = journal.broker.account(), defaultdict(list)
    for order in orders:
        if tag := tag_of(order.client_id):
            by_tag[tag].append(order)

    def unexplained(symbol: str) -> bool:
        ours = (
            book.shares(symbol) + (book.buys[symbol].quantity if symbol in book.buys else 0)
            if book
            else 0
        )
        return shares.get(symbol, ZERO) > ours + (state.others.get(symbol, 0) if state else 0)

    def is_trading(theirs: Sequence[AccountOrder]) -> bool:
        net: dict[str, Decimal] = defaultdict(Decimal)
        for order in theirs:
            status, leg = order.status, order.status.leg
            if not status.final or (leg and not leg.final):
                return True
            moved = status.filled if order.side == "buy" else -status.filled
            net[order.symbol] += moved - (leg.filled if leg else 0)
        return any(bought > 0 and unexplained(symbol) for symbol, bought in net.items())

    found = [
        order
        for tag, theirs in by_tag.items()
        if (state and tag == state.tag)
        or ((not shared or tag.startswith(_place(journal.path))) and is_trading(theirs))
        for order in theirs
    ]
    return sorted(found, key=lambda order: order.submitted)


def refuse_unknown_orders(path: Path, account: str, unknown: Sequence[AccountOrder]) -> None:
    if unknown:
        named = [f"  {order.client_id}" for order in unknown[-_NAMED:]]
        earlier = [f"  and {len(unknown) - _NAMED:,} earlier"] * (len(unknown) > _NAMED)
        advice = (
            "Nothing was sent. If the journal was lost or restored, run `trader recover`. If "
            "another config trades this account too, set shared = true under [broker] in both."
        )
        lead = f"Account {account} has orders that {path} does not know:"
        raise InputError("\n".join([lead, *named, *earlier, advice]))
