"""Makes sure that no other journal, and no lost copy of this one, is trading the account."""

import hashlib
import re
import secrets
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from pathlib import Path

from trader_core.api.broker import AccountOrder
from trader_core.api.errors import InputError
from trader_core.books.book import ZERO, Book
from trader_core.journal.backups import newest_backup
from trader_core.journal.file import reading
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


def own_tags(journal: Journal) -> tuple[str, ...]:
    """Return how the tags begin of this journal, and of any lost one whose place it has."""
    tags = [_place(journal.path)]
    if state := journal.broker.account():
        tags.append(state.tag)
    elif backup := newest_backup(journal.path):
        with suppress(InputError), reading(backup) as earlier:
            tags += [state.tag] if (state := earlier.broker.account()) else []
    return tuple(tags)


def unknown_orders(
    journal: Journal,
    book: Book | None,
    orders: Sequence[AccountOrder],
    shares: Mapping[str, Decimal],
) -> list[AccountOrder]:
    """Of orders that the journal does not know, return those that matter, oldest first.

    Those of another journal do while it has an open order or shares.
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
        # After a split, more can have been sold than was bought, and shares still be left.
        return any(bought and unexplained(symbol) for symbol, bought in net.items())

    found = [
        order
        for tag, theirs in by_tag.items()
        if (state and tag == state.tag) or is_trading(theirs)
        for order in theirs
    ]
    return sorted(found, key=lambda order: order.submitted)


def refuse_unknown_orders(journal: Journal, account: str, unknown: Sequence[AccountOrder]) -> None:
    if unknown:
        named = [f"  {order.client_id}" for order in unknown[-_NAMED:]]
        earlier = [f"  and {len(unknown) - _NAMED:,} earlier"] * (len(unknown) > _NAMED)
        advice = (
            f"Nothing was sent. {restore_first(journal)}If the journal was lost or restored, run "
            "`trader recover`. If another config trades this account too, set shared = true under "
            "[broker] in both."
        )
        lead = f"Account {account} has orders that {journal.path} does not know:"
        raise InputError("\n".join([lead, *named, *earlier, advice]))


def restore_first(journal: Journal) -> str:
    backup = None if journal.header.kind else newest_backup(journal.path)
    return f"To keep the old record, first copy {backup} to {journal.path.name}. " if backup else ""


def how_to_claim(tags: Sequence[str]) -> str:
    commands = " or ".join(f"`trader recover --tag {tag}`" for tag in tags)
    return (
        f"Another journal has open trades here. If that was this one, and is lost, run {commands}."
    )
