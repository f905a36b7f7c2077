"""`trader batches` collects the batches that have ended, and lists or cancels the others."""

from datetime import UTC, datetime
from functools import partial
from typing import Any

from trader_core.api.errors import InputError, suggest
from trader_core.api.secrets import describe
from trader_core.common.problems import FatalError, Problems
from trader_core.config.build import Builder
from trader_core.gateway.batches import BatchDesk
from trader_core.journal.batches import Submission
from trader_core.journal.replies import ReplyStore


def review_batches(
    builder: Builder, problems: Problems, *, cancel: bool, forget: str | None
) -> dict[str, Any]:
    """Return the `batches` that are still out, and how many replies were `collected` just now.

    With `cancel`, each is asked to end early. What it has answered by then is billed, and is kept.
    `forget` is the id of one to give up, so that its questions are asked again.
    """
    with ReplyStore(builder.reply_store, "backtest") as store:
        desk = BatchDesk(store, builder.open_model)
        unreachable = Problems() if forget else problems
        ended = desk.collect_ended(partial(unreachable.fault, "batch_out"))
        if forget:
            _forget(desk, forget)
        cancelled = 0
        if cancel:
            cancelled = sum(_cancel(desk, one, problems) for one in desk.records.outstanding())
            ended += desk.collect_ended(partial(problems.fault, "batch_out"))
        return {
            "batches": [_describe(desk, one) for one in desk.records.outstanding()],
            "collected": sum(bool(a.reply) for one in ended for a in one.answers.values()),
            "cancelled": cancelled,
        }


def _forget(desk: BatchDesk, name: str) -> None:
    """Give up the batch with this id. Refuse an unknown one, and one that is running."""
    with desk.alone():
        out = {one.name: one for one in desk.records.outstanding()}
        if name not in out:
            raise InputError(f"No batch {name!r} is out. {suggest(name, out)}")
        seen = desk.seen.get(out[name].row)
        if seen and not seen.ended and out[name].batch:
            raise InputError(f"{name} is running. Wait for it, or end it with --cancel.")
        desk.forget(out[name])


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
        "id": submission.name,
        "model": submission.model,
        "books": books,
        "from": first,
        "to": last,
        "submitted": datetime.fromtimestamp(round(submission.created), UTC).isoformat(),
        "requests": submission.requests,
        "done": seen.done if seen else None,
        "state": state if submission.batch else "in_doubt",
    }
