"""The interface of a provider's batches: many requests at once, answered later, for less."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal

from trader_core.api.model import Reply, Request


@dataclass(frozen=True, slots=True)
class Batch:
    """What the provider says of one batch."""

    id: str
    ended: bool
    """Whether it has stopped for good, however it went, so that its results can be read."""
    requests: int | None = None
    """How many it has; None if the provider does not say."""
    done: int | None = None
    """How many of them have ended so far; None if the provider does not say."""
    label: str | None = None
    """What `submit` was given, and "" if it has none. None where the provider keeps no labels."""
    refusal: Exception | None = None
    """Why it ended without running any request. `RateLimited` says that the queue is full."""


class Batches:
    """Submits a model's batches and reads their results. `Model.batches` returns one.

    The core records each batch, waits for it, and asks again what got no reply. Every method
    raises as `Model.ask` does.
    """

    price_factor: Decimal = Decimal("0.5")
    """What a request costs in a batch, as a share of the model's price."""
    max_requests: int = 10_000
    max_bytes: int = 32_000_000
    """The most that the texts and schemas of one batch's requests may take."""
    poll_seconds: float = 30
    """The longest pause between two looks at a running batch. The first pauses are shorter."""

    def submit(self, requests: Mapping[str, Request], label: str) -> Batch:
        """Create a batch of these requests, by their ids. Send it once, and never try again.

        Raise `BatchRejected`, `AccessDenied` or `RateLimited` only if it surely was not created.
        After any other error, the core looks for it in `created_since`.
        """
        raise NotImplementedError

    def created_since(self, time: datetime) -> Iterable[Batch]:
        """Return the account's batches that were created at or after that time, whoever's."""
        raise NotImplementedError

    def status(self, batch: str) -> Batch:
        """Return the batch with this id. Raise `NoCoverage` if the provider does not know it."""
        raise NotImplementedError

    def results(self, batch: str) -> Iterable[tuple[str, Reply | Exception]]:
        """Yield each request's id, with its reply or with the error that left it unbilled.

        The batch has ended. The order is free, and a request that never ran may be left out.
        Raise `NoCoverage` if the provider no longer keeps the results.
        """
        raise NotImplementedError

    def cancel(self, batch: str) -> None:
        """Ask for a batch to end early. The replies that it has by then stay in its results."""
        raise NotImplementedError
