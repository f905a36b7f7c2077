"""Makes sure that no other journal, and no lost copy of this one, is trading the account.

Each client id begins with its journal's tag, such as `trader-1a2b3c4d`. The tag up to its fourth
digit is the journal's place, which stands for its path. The other digits are random.

An account shows only the tags of other configs' orders, so each run notes its config in the user's
cache. That tells whether those configs have agreed to share it.
"""

import hashlib
import os
import re
import secrets
import tomllib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from pathlib import Path

from platformdirs import user_cache_path

from trader_core.api.broker import AccountOrder
from trader_core.api.errors import InputError
from trader_core.api.files import read_text
from trader_core.books.book import ZERO, Book
from trader_core.common.files import replacing
from trader_core.common.json_text import digest
from trader_core.journal.backups import newest_backup
from trader_core.journal.file import reading
from trader_core.journal.journal import Journal

_TAG = re.compile(r"trader-[0-9a-f]{8}(?=-)")
_ORDERS_NAMED = 8
_MAX_CONFIG_BYTES = 2**20


def new_tag(path: Path) -> str:
    """Return the prefix for a new journal's client ids, such as `trader-1a2b3c4d`.

    Four digits are a hash of the path, by which a later journal there knows these orders. The other
    four are random.
    """
    return _place_of_path(path) + secrets.token_hex(2)


def tag_of(client_id: str) -> str | None:
    """Return a client id's prefix, such as `trader-1a2b3c4d`; None if `trader` did not send it."""
    found = _TAG.match(client_id)
    return found[0] if found else None


def _place_of_path(path: Path) -> str:
    """Return how the client ids of a journal at this path begin: `trader-` and 4 digits of hash."""
    return f"trader-{hashlib.sha256(bytes(path.resolve())).hexdigest()[:4]}"


def place_of(tag: str) -> str:
    """Return the part of a client id that stands for its journal's path, such as `trader-1a2b`."""
    return tag[: len("trader-0000")]


def own_place(journal: Journal) -> str:
    """Return how this journal's client ids begin, or will, as far as that stands for its path."""
    state = journal.broker.account()
    return place_of(state.tag) if state else _place_of_path(journal.path)


def own_tags(journal: Journal) -> tuple[str, ...]:
    """Return the client id prefixes of this journal, and of any lost one at its path."""
    tags = [_place_of_path(journal.path)]
    if state := journal.broker.account():
        tags.append(state.tag)
    elif backup := newest_backup(journal.path):
        with suppress(InputError), reading(backup) as earlier:
            if state := earlier.broker.account():
                tags.append(state.tag)
    return tuple(tags)


def unknown_orders(
    journal: Journal,
    book: Book | None,
    orders: Sequence[AccountOrder],
    shares: Mapping[str, Decimal],
) -> list[AccountOrder]:
    """Of `orders` that the journal does not know, return those that matter, oldest first.

    Those with its own client id prefix always do. Another journal's do while one of them is open,
    or while the account's `shares` of what they traded are more than this journal can explain.
    """
    state = journal.broker.account()
    by_tag = defaultdict(list)
    for order in orders:
        if tag := tag_of(order.client_id):
            by_tag[tag].append(order)

    def unexplained(symbol: str) -> bool:
        """Tell whether the account has more shares than the journal can account for."""
        explained = state.others.get(symbol, ZERO) if state else ZERO
        if book:
            explained += book.shares(symbol)
            if symbol in book.buys:
                explained += book.buys[symbol].quantity
        return shares.get(symbol, ZERO) > explained

    def is_trading(theirs: Sequence[AccountOrder]) -> bool:
        """Tell whether one journal's orders are still open, or have left shares behind."""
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
    """Return the symbols in which these open orders would sell some of the book's own shares.

    `shares` are the account's. The orders may sell what it has beyond the book's.
    """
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
    """Raise an error that names the unknown orders and what to do, if there are any."""
    if unknown:
        lead = f"Account {account} has orders that {journal.path} does not know:"
        named = [f"  {name}" for name in _listed_ids(unknown)]
        advice = f"Nothing was sent. {_remedy(journal, account, unknown)}"
        raise InputError("\n".join([lead, *named, advice]))


def describe_exits_only(journal: Journal, account: str, unknown: Sequence[AccountOrder]) -> str:
    """Return the message for a run that makes no entries because of unknown orders."""
    listed = ", ".join(_listed_ids(unknown))
    return (
        f"The account has orders that the journal does not know: {listed}. "
        "The book makes no entries; its sales and stops go on. "
        + _remedy(journal, account, unknown)
    )


def _listed_ids(orders: Sequence[AccountOrder]) -> list[str]:
    """Return the client ids of the latest orders for a message, and a count of the others."""
    names = [order.client_id for order in orders[-_ORDERS_NAMED:]]
    if len(orders) > _ORDERS_NAMED:
        names.append(f"and {len(orders) - _ORDERS_NAMED:,} earlier")
    return names


def _remedy(journal: Journal, account: str, unknown: Sequence[AccountOrder]) -> str:
    """Return what the user should do about unknown orders."""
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
    """Return the advice to restore the newest backup, if the journal is empty and has one."""
    backup = None if journal.header.kind else newest_backup(journal.path)
    return f"To keep the old record, first copy {backup} to {journal.path.name}. " if backup else ""


def how_to_claim(tags: Sequence[str]) -> str:
    """Return the advice to run `trader recover --tag` with one of these client id prefixes."""
    commands = " or ".join(f"`trader recover --tag {tag}`" for tag in tags)
    return (
        f"Another journal has open trades here. If that was this one, and is lost, run {commands}."
    )


def note_config(account: str, place: str, config: Path) -> None:
    """Note in the user's cache which config sends the orders whose ids begin with `place`."""
    with suppress(OSError, RuntimeError):
        note = _note_path(account, place)
        note.parent.mkdir(parents=True, exist_ok=True)
        with replacing(note) as draft:
            draft.write_bytes(os.fsencode(config))


def unsharing_config(account: str, place: str) -> Path | None:
    """Return the config that sends the orders whose ids begin with `place`, if it does not share.

    None means that it has `shared = true`, or is not known, or cannot be read.
    """
    try:
        config = Path(os.fsdecode(_note_path(account, place).read_bytes()))
        broker = tomllib.loads(read_text(config, _MAX_CONFIG_BYTES)).get("broker")
    except (InputError, OSError, RuntimeError, ValueError):
        return None
    return config if isinstance(broker, dict) and not broker.get("shared") else None


def _note_path(account: str, place: str) -> Path:
    """Return the cache file that names the config behind an account's orders from `place`."""
    return user_cache_path("trader") / "accounts" / digest(f"{account} {place}")
