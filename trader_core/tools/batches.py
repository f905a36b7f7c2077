"""`trader batches` collects the batches that have ended, and lists or cancels the others."""

from datetime import UTC, datetime
from functools import partial
from typing import Any

from trader_core.api.secrets import describe
from trader_core.common.problems import FatalError, Problems
from trader_core.config.build import Builder
from trader_core.gateway.batches import BatchDesk
from trader_core.journal.batches import Submission
from trader_core.journal.replies import ReplyStore


def review_batches(
    builder: Builder, problems: Problems, *, cancel: bool, forget: bool
) -> dict[str, Any]:
    """Return the `batches` that are still out, and how many replies were `collected` just now.

    With `cancel`, each is asked to end early. What it has answered by then is billed, and is kept.
    With `forget`, those about which the provider says nothing are given up.
    """
    with ReplyStore(builder.reply_store, "backtest") as store:
        desk = BatchDesk(store, builder.open_model)
        report = (lambda message: None) if forget else partial(problems.fault, "batch_out")
        ended = desk.collect_ended(report)
        forgotten = _forget_unreachable(desk) if forget else 0
        cancelled = 0
        if cancel:
            cancelled = sum(_cancel(desk, one, problems) for one in desk.records.outstanding())
            ended += desk.collect_ended(partial(problems.fault, "batch_out"))
        return {
            "batches": [_describe(desk, one) for one in desk.records.outstanding()],
            "collected": sum(bool(a.reply) for one in ended for a in one.answers.values()),
            "cancelled": cancelled,
            "forgotten": forgotten,
        }


def _forget_unreachable(desk: BatchDesk) -> int:
    """Give up each batch that is not known to be running, and return how many those are."""
    with desk.alone():
        lost = [
            one
            for one in desk.records.outstanding()
            if not one.batch or one.row not in desk.seen or desk.seen[one.row].ended
        ]
        for one in lost:
            desk.forget(one)
    return len(lost)


def _cancel(desk: BatchDesk, submission: Submission, problems: Problems) -> bool:
    """Cancel a batch and return True, or report why that cannot be done."""
    which = f"A batch of {submission.requests:,} requests to [models.{submission.model}]"
    if not submission.batch:
        message = (
            f"{which} was not cancelled: its creation got no answer, so the provider's batch of "
            "that size may be someone else's. Try again later, or use the provider's console."
        )
        problems.fault("not_cancelled", message)
        return False
    try:
        desk.cancel(submission)
    except Exception as error:
        if isinstance(error, FatalError):
            raise
        problems.fault("not_cancelled", f"{which} was not cancelled: {describe(error)}")
        return False
    return True


def _describe(desk: BatchDesk, submission: Submission) -> dict[str, Any]:
    """Return what a batch asks, and how far it has come. `done` is None where that is not known."""
    books, first, last = desk.records.contents(submission)
    seen = desk.seen.get(submission.row) if submission.batch else None
    state = "cancelling" if submission.cancelled else "running"
    return {
        "id": submission.batch,
        "model": submission.model,
        "books": books,
        "from": first,
        "to": last,
        "submitted": datetime.fromtimestamp(round(submission.created), UTC).isoformat(),
        "requests": submission.requests,
        "done": seen.done if seen else None,
        "state": state if submission.batch else "in_doubt",
    }
