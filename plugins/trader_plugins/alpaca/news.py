"""Benzinga's news archive, as Alpaca serves it: newest first, by the time of the last edit.

Alpaca keeps only a story's last text, so a story is known from its last edit. It is not documented
whether `end` selects by that time or by the time of publication, so later edits are left out here.
"""

from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from functools import partial
from typing import Any

from trader_core import Headline, NoCoverage, Story
from trader_plugins.alpaca.bars import FREE_PLAN_DELAY
from trader_plugins.alpaca.connection import Connection, to_alpaca, without_invalid

FIRST_NEWS = datetime(2015, 1, 1, tzinfo=UTC)
UNKNOWN_SYMBOL = "Alpaca does not know this symbol"
_PAGE = 50

_Page = tuple[list[tuple[Story, list[str]]], str | None]
"""Stories with the tickers that each is about, and the token of the next page."""


def latest_headlines(data: Connection, symbol: str, until: datetime, limit: int) -> list[Headline]:
    """Return the `limit` headlines that were last edited before `until`, latest published first."""
    known: list[tuple[datetime, Headline]] = []
    size, token = min(limit, _PAGE), None
    while True:
        stories, token = _fetch_page(data, [to_alpaca(symbol)], until, token, size)
        for story, _ in stories:
            published = story.headline.published
            if published and max(published, story.updated) <= until:
                known.append((published, story.headline))
        if len(known) >= limit or not token:
            break
        size = _PAGE
    latest = sorted(known[:limit], key=lambda item: item[0], reverse=True)
    return [headline for _, headline in latest]


def story_pages(
    data: Connection, symbols: Sequence[str], until: datetime
) -> Iterator[Mapping[str, Sequence[Story] | NoCoverage]]:
    """Yield the stories last edited by `until`, by symbol, with one request for each page."""
    symbol_of = {to_alpaca(symbol): symbol for symbol in symbols}
    page, valid = without_invalid(list(symbol_of), partial(_fetch_page, data, until=until))
    if invalid := symbol_of.keys() - valid:
        yield {symbol_of.pop(ticker): NoCoverage(UNKNOWN_SYMBOL) for ticker in invalid}
    while page:
        stories, token = page
        by_symbol: dict[str, list[Story]] = {}
        for story, tickers in stories:
            if story.updated <= until:
                for ticker in symbol_of.keys() & tickers:
                    by_symbol.setdefault(symbol_of[ticker], []).append(story)
        yield by_symbol
        page = _fetch_page(data, valid, until, token) if token else None


def _fetch_page(
    data: Connection,
    tickers: Sequence[str],
    until: datetime,
    token: str | None = None,
    size: int = _PAGE,
) -> _Page:
    """Request one page of the stories on these tickers, going back from `until`."""
    # Without an end, Alpaca gives the latest that the plan allows.
    is_recent = until > datetime.now(UTC) - FREE_PLAN_DELAY
    query = {
        "symbols": ",".join(tickers),
        "start": FIRST_NEWS.isoformat(),
        "end": None if is_recent else until.astimezone(UTC).isoformat(),
        "sort": "desc",
        "limit": size,
        "page_token": token,
    }

    def fetch() -> _Page:
        from trader_plugins.alpaca import sdk

        reply: Any = data.client(sdk.NewsClient).get("/news", query)
        stories = [(_read_story(story), list(story["symbols"])) for story in reply["news"]]
        return stories, reply.get("next_page_token")

    return data.call("news", fetch)


def _read_story(story: Mapping[str, Any]) -> Story:
    """Turn a story in Alpaca's JSON into a `Story`."""
    created = datetime.fromisoformat(story["created_at"])
    updated = datetime.fromisoformat(story.get("updated_at") or story["created_at"])
    source, url, summary = (story.get(key) or None for key in ("source", "url", "summary"))
    headline = Headline(story["headline"], created, source, url, summary)
    return Story(str(story["id"]), updated, headline)
