"""Reads the account and the orders that the journal does not know, before anything is written."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta

from trader_core.api.broker import Account, AccountOrder, Broker
from trader_core.api.errors import InputError
from trader_core.api.secrets import describe
from trader_core.common.problems import Problems
from trader_core.execution.broker.ownership import (
    own_tags,
    place_of,
    tag_of,
    unknown_orders,
    unsharing_config,
)
from trader_core.execution.broker.reads import with_retries
from trader_core.journal.journal import Journal

_OVERLAP = timedelta(days=4)


@dataclass(frozen=True, slots=True)
class AccountCheck:
    """The account at the start of a command, with the orders that the journal does not know."""

    account: Account
    unknown: Sequence[AccountOrder]
    """The `trader-` orders that the journal does not know, and that no sharing explains."""
    lost: Sequence[AccountOrder]
    """Those of them that a lost or a later copy of this journal has sent."""
    others_buys: Sequence[AccountOrder]
    """The open buys that are not this journal's."""
    other_tags: Sequence[str]
    """The tags of the other journals that have open trades at a shared account."""


def fetch_account(
    name: str, broker: Broker | None, journal: Journal, problems: Problems, live: str | None = None
) -> Account | None:
    """Return the account; None for the simulator, or with a fault if the broker gave no answer.

    `name` is the broker's, and `live` is the book that the fault names. A journal belongs to one
    account, and any other is refused. One that has only used the simulator may move to any.
    """
    owner = journal.header.broker
    hint = "Name a new journal for this one."
    if owner not in (None, "sim", name):
        raise InputError(f"{journal.path} belongs to the {owner} broker, not to {name}. {hint}")
    if broker is None:
        return None
    try:
        account = with_retries(broker, broker.account)
    except Exception as error:
        problems.fault("broker_error", f"The {name} broker failed: {describe(error)}", live)
        return None
    if (known := journal.broker.account()) and known.id != account.id:
        raise InputError(f"{journal.path} belongs to account {known.id}, not {account.id}. {hint}")
    return account


def check_account(
    name: str,
    broker: Broker | None,
    journal: Journal,
    problems: Problems,
    live: str | None,
    *,
    shared: bool,
    claimed: str | None = None,
) -> AccountCheck | None:
    """Read the account, and find the orders there that the journal does not know.

    Return None for the simulator or, with a fault for the book `live`, if the broker `name` gave no
    answer. `shared` means that other configs may trade the account too. Orders whose client ids
    begin with `claimed` are taken to be those of a lost copy of this journal.
    """
    account = fetch_account(name, broker, journal, problems, live)
    if not (account and broker):
        return None
    state = journal.broker.account()
    since = state.surveyed if state and not claimed else None
    try:
        orders = with_retries(broker, broker.orders, since - _OVERLAP if since else None)
        known = journal.broker.client_ids() if orders else set()
        others = [order for order in orders if order.client_id not in known]
        any_tagged = any(tag_of(order.client_id) for order in others)
        shares = with_retries(broker, broker.positions) if any_tagged else {}
    except Exception as error:
        problems.fault("broker_error", f"The {name} broker failed: {describe(error)}", live)
        return None
    book = journal.books.load().get(journal.header.live or "") if state and shares else None
    unknown = unknown_orders(journal, book, others, shares)
    own = (claimed,) if claimed else own_tags(journal)
    lost = [order for order in unknown if order.client_id.startswith(own)]
    if not (shared or claimed):
        return AccountCheck(account, unknown, lost, open_buys(others), [])
    # A newcomer may join only those that agree to it, even while they have no open trade.
    met = [] if known else _other_tags(others, own)
    unwilling = tuple(tag for tag in met if unsharing_config(account.id, place_of(tag)))
    barring = [*lost, *(order for order in others if order.client_id.startswith(unwilling))]
    barring.sort(key=lambda order: order.submitted)
    return AccountCheck(account, barring, lost, open_buys(others), _other_tags(unknown, own))


def _other_tags(orders: Sequence[AccountOrder], own: tuple[str, ...]) -> list[str]:
    """Return the tags of the journals that sent these orders, but none that begins as in `own`.

    A tag is the start of a client id, such as `trader-1a2b3c4d`.
    """
    found = (tag_of(order.client_id) for order in orders)
    return sorted({tag for tag in found if tag and not tag.startswith(own)})


def open_buys(orders: Sequence[AccountOrder]) -> list[AccountOrder]:
    return [order for order in orders if order.side == "buy" and not order.status.final]
