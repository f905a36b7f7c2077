"""The interface through which the engine has a book's orders carried out."""

from collections.abc import Sequence
from datetime import date
from typing import Protocol

from trader_core.books.limits import Restrictions


class Executor(Protocol):
    """Carries out one book's orders, and keeps the book in step with what happened to them."""

    def settle(self, sessions: Sequence[date]) -> None:
        """Book these sessions' corporate actions, fills and stops, and each close's equity.

        A session may be given again. Only what was missing the first time is booked then.
        """

    def restrict(self, restrictions: Restrictions) -> Restrictions | None:
        """Return the restrictions with the account's own added, such as the cash that is free.

        None means that the book may not decide.
        """

    def save(self) -> None:
        """Put its own records into the journal's transaction, beside the book's."""

    def protect(self) -> None:
        """Before the book decides, place what must not wait for that: earlier orders, and stops."""

    def send(self) -> None:
        """Place the book's orders and stops. The engine calls this after a commit."""
