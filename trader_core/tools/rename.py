"""`trader rename` gives a book another name, and keeps all that it has recorded."""

from dataclasses import replace
from itertools import count
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from trader_core.api.errors import InputError, suggest
from trader_core.config.schema import Name
from trader_core.journal.decisions import Filter
from trader_core.journal.file import changing
from trader_core.journal.journal import Journal
from trader_core.journal.renaming import rename_book, rename_source, set_source_aside, undo_handover
from trader_core.journal.replies import ReplyStore


def rename(path: Path, reply_store: Path, old: str, new: str) -> list[str]:
    """Rename a book in the journal and the reply store. Return sentences on what was done.

    A run may have opened a book under the new name already, which is then merged or set aside.
    """
    try:
        TypeAdapter(Name).validate_python(new)
    except ValidationError:
        rule = "A name has at most 40 letters, digits, dashes, dots and underscores."
        raise InputError(f"{new!r} cannot be a book's name. {rule}") from None
    with changing(path) as journal, ReplyStore(reply_store, "") as replies:
        names = journal.books.names()
        if old not in names:
            raise InputError(f"{path} has no book {old!r}. {suggest(old, names)}")
        done = [f"{old} is now {new}, with its whole record. The config must call it that too."]
        if new in names:
            done += _free_the_name(journal, old, new)
        rename_book(journal.database, old, new)
        if readers := rename_source(journal.database, old, new):
            done.append(f"Rename it in the books that read it too: {', '.join(readers)}.")
        if journal.header.live == old:
            journal.header = replace(journal.header, live=new)
        if journal.header.books:
            books = [new if name == old else name for name in journal.header.books]
            journal.header = replace(journal.header, books=books)
        replies.rename_book(old, new)
        journal.commit()
    return done


def _free_the_name(journal: Journal, old: str, new: str) -> list[str]:
    """Clear away the book `new` that a run opened after `old` ended. Return a sentence on how.

    If it took the account over from `old`, that is undone and the two become one. If it is a
    shadow, it is renamed, as `NEW-restart`. Any other book of that name is refused.
    """
    old_span = journal.books.span(old)
    new_span = journal.books.span(new)
    if old == new or not old_span or not new_span or new_span[0] < old_span[1]:
        raise InputError(f"{journal.path} has a book {new} already. Choose another name.")
    ended = str(old_span[1])
    handovers = {e.day for e in journal.events.find(Filter([new])) if e.kind == "handover"}
    if handovers == {ended}:
        undo_handover(journal.database, old, new, ended)
        return [f"It goes on from the account that it handed over on {ended}."]
    if journal.header.live == new:
        raise InputError(
            f"{new} has the account, and did not get it from {old}. Choose another name."
        )
    names = (f"{new[:30]}-restart{number or ''}" for number in count())
    aside = next(name for name in names if name not in journal.books.names())
    rename_book(journal.database, new, aside)
    set_source_aside(journal.database, new, aside)
    journal.books.save(aside, journal.books.load()[aside], "")
    return [f"What {new} has done afresh since {new_span[0]} is kept apart, as {aside}."]
