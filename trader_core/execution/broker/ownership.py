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
from trader_core.execution.broker.neighbours import unsharing_config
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


def place_of(tag: str) -> str:
    """Return the half of a tag, or of a client id, that stands for its journal's place."""
    return tag[: len("trader-0000")]


def own_place(journal: Journal) -> str:
    state = journal.broker.account()
    return place_of(state.tag) if state else _place(journal.path)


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


def oversold_by(
    orders: Sequence[AccountOrder], book: Book, shares: Mapping[str, Decimal]
) -> set[str]:
    """Return the holdings of which these orders would sell some of the book's own shares."""
    selling: dict[str, Decimal] = defaultdict(Decimal)
    for order in orders:
        status, leg = order.status, order.status.leg
        if order.side == "sell" and not status.final:
            selling[order.symbol] += status.quantity - status.filled
        elif leg and not leg.final:
            selling[order.symbol] += status.filled - leg.filled
    return {
        symbol
        for symbol in book.positions
        if selling[symbol] > max(shares.get(symbol, ZERO) - book.shares(symbol), ZERO)
    }


def refuse_unknown_orders(journal: Journal, account: str, unknown: Sequence[AccountOrder]) -> None:
    if unknown:
        lead = f"Account {account} has orders that {journal.path} does not know:"
        named = [f"  {name}" for name in _names(unknown)]
        advice = f"Nothing was sent. {_remedy(journal, account, unknown)}"
        raise InputError("\n".join([lead, *named, advice]))


def describe_exits_only(journal: Journal, account: str, unknown: Sequence[AccountOrder]) -> str:
    return (
        f"The account has orders that the journal does not know: {', '.join(_names(unknown))}. "
        "The book makes no entries; its sales and stops go on. "
        + _remedy(journal, account, unknown)
    )


def _names(orders: Sequence[AccountOrder]) -> list[str]:
    names = [order.client_id for order in orders[-_NAMED:]]
    if len(orders) > _NAMED:
        names.append(f"and {len(orders) - _NAMED:,} earlier")
    return names


def _remedy(journal: Journal, account: str, unknown: Sequence[AccountOrder]) -> str:
    places = {place_of(order.client_id) for order in unknown}
    for place in sorted(places.difference(map(place_of, own_tags(journal)))):
        if config := unsharing_config(account, place):
            return (
                f"They were sent with {config}, which does not share the account. If that is "
                "another config, give each its own account, or set shared = true under [broker] in "
                "both. If the journal was lost or moved, run `trader recover`."
            )
    return (
        f"{restore_first(journal)}If the journal was lost or restored, run `trader recover`. If "
        "another config trades this account too, set shared = true under [broker] in both."
    )


def restore_first(journal: Journal) -> str:
    backup = None if journal.header.kind else newest_backup(journal.path)
    return f"To keep the old record, first copy {backup} to {journal.path.name}. " if backup else ""


def how_to_claim(tags: Sequence[str]) -> str:
    commands = " or ".join(f"`trader recover --tag {tag}`" for tag in tags)
    return (
        f"Another journal has open trades here. If that was this one, and is lost, run {commands}."
    )
