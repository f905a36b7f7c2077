"""Recent headlines from every news feed."""

import re
from collections.abc import Iterable
from datetime import datetime, timedelta
from functools import lru_cache
from operator import itemgetter

from pydantic import Field

from trader_core import Context, Facts, Headline, NoCoverage, Section, Settings, fmt

_TITLE_LENGTH = 200
_SOURCE_LENGTH = 40
_SUMMARY_LENGTH = 300
_BLOCK_LENGTH = 8000
"""The core refuses a longer block."""
_NO_LETTERS = re.compile(r"\W+")
_NO_TIME, _MINUTE = timedelta(0), timedelta(minutes=1)
_STORIES_REMEMBERED = 2**15  # A backtest meets each story again on many days.
_one_line = lru_cache(_STORIES_REMEMBERED)(fmt.one_line)


def partition_by_age(
    headlines: Iterable[Headline], now: datetime, max_age: timedelta
) -> tuple[list[Headline], list[Headline]]:
    """Return the headlines up to `max_age` old, and the older ones, as two lists.

    Both are newest first, with each story once. Undated and future items are in neither.
    """
    aged = [(now - h.published, h.title, h.source or "", h) for h in headlines if h.published]
    aged.sort(key=itemgetter(0, 1, 2))
    recent: list[Headline] = []
    withheld: list[Headline] = []
    seen = set()
    for age, title, _, headline in aged:
        story = _comparable(title)
        if age >= _NO_TIME and story and story not in seen:
            seen.add(story)
            if age <= max_age:
                recent.append(headline)
            else:
                withheld.append(headline)
    return recent, withheld


class News(Section):
    """Merged headlines, newest first, with their source and age."""

    name = "news"
    version = "1"
    uses = ("news",)
    samples = (
        {
            "complete": True,
            "max_age_hours": 72,
            "shown": [
                {
                    "title": "Made-up Corp lifts its outlook",
                    "source": "Sample Wire",
                    "minutes": 35,
                    "summary": "The company now expects higher sales this year.",
                },
                {"title": "Made-up Corp opens a plant", "source": "Sample Wire", "minutes": 300},
                {"title": "Made-up Corp names a supplier", "source": None, "minutes": 3100},
            ],
            "over_cap": 2,
            "withheld_count": 4,
        },
        {"complete": True, "max_age_hours": 72, "shown": [], "over_cap": 0, "withheld_count": 0},
        {"complete": False, "shown": [{"title": "Made-up Corp recalls a product", "minutes": 90}]},
        {"complete": False, "shown": []},
    )
    added_samples = ({"complete": True, "shown": [{"title": "Made-up Corp", "minutes": None}]},)
    added_settings = ({"summaries": True},)
    fingerprint_with_added = "44f41298945257db"

    class Config(Settings):
        max_age_hours: int = Field(
            72, ge=1, le=87_600, description="Headlines that are older than this are left out."
        )
        max_items: int = Field(8, ge=1, le=25, description="The most headlines to show.")
        summaries: bool = Field(
            False,
            description="Show each story's summary under its headline.",
            exclude_if=lambda value: not value,
        )

    config: Config

    @property
    def news_limit(self) -> int:
        """Twice as many as are shown, since some are repeats, and at least 20."""
        return max(20, 2 * self.config.max_items)

    def gather(self, context: Context) -> Facts:
        """Return the headlines to show, those too old or too many, and how each feed answered."""
        now = context.as_of.time
        cap = self.config.max_items
        answers = context.feeds.news(limit=self.news_limit)
        if not answers:
            raise NoCoverage("[data] names no news feed")
        headlines = [headline for answer in answers for headline in answer.headlines]
        recent, old = partition_by_age(headlines, now, timedelta(hours=self.config.max_age_hours))
        return {
            "feeds": [{"feed": a.feed, "status": a.status, "cause": a.cause} for a in answers],
            "complete": all(answer.status == "ok" for answer in answers),
            "max_age_hours": self.config.max_age_hours,
            "shown": [self._shown_facts(headline, now) for headline in recent[:cap]],
            "over_cap": len(recent[cap:]),
            "withheld_count": len(old),
            "withheld": [_headline_facts(headline, now) for headline in recent[cap:] + old],
        }

    def _shown_facts(self, headline: Headline, now: datetime) -> Facts:
        """Return a headline's facts, with its summary if that is wanted and no mere repeat."""
        item = _headline_facts(headline, now)
        summary = headline.summary or ""
        if self.config.summaries and _comparable(summary) not in ("", _comparable(headline.title)):
            return {**item, "summary": fmt.one_line(summary, _SUMMARY_LENGTH)}
        return item

    def is_empty(self, facts: Facts) -> bool:
        """Tell whether there is no headline to show."""
        return not facts["shown"]

    def render(self, facts: Facts) -> str:
        """Write the block, with the summaries cut as short as its limit on length requires."""
        if self.config.summaries:
            for summary_length in range(_SUMMARY_LENGTH, 0, -50):
                text = _news_text(facts, summary_length)
                if len(text) <= _BLOCK_LENGTH:
                    return text
        return _news_text(facts, summary_length=0)


def _news_text(facts: Facts, summary_length: int) -> str:
    """Return the block's text. Summaries are cut to `summary_length`, and 0 leaves them out."""
    shown, complete = facts["shown"], facts["complete"]
    if shown is None or not (shown or complete):
        return ""
    lines = [_story_lines(item, summary_length) for item in shown] or ["No recent news."]
    if not complete:
        lines.append("This list is partial: not every news source answered.")
    if facts["over_cap"]:
        lines.append(f"More recent headlines, not shown: {fmt.count(facts['over_cap'])}")
    if facts["withheld_count"]:
        lines.append(
            f"Withheld as older than {fmt.count(facts['max_age_hours'])} hours: "
            f"{fmt.count(facts['withheld_count'])}"
        )
    return "\n".join(lines)


def _story_lines(item: Facts, summary_length: int) -> str:
    """Return a story's line with its age, source and title, and one with its summary if shown."""
    line = (
        f"- {_age(item['minutes'])}, {fmt.quote(item['source'], _SOURCE_LENGTH)}: "
        f"{fmt.quote(item['title'], _TITLE_LENGTH)}"
    )
    if summary_length and item["summary"]:
        return f"{line}\n  Summary: {fmt.quote(item['summary'], summary_length)}"
    return line


@lru_cache(_STORIES_REMEMBERED)
def _comparable(text: str) -> str:
    """Return text in lower case without spaces or punctuation, to recognise a repeated story."""
    return _NO_LETTERS.sub("", text.casefold())


def _headline_facts(headline: Headline, now: datetime) -> Facts:
    """Return a headline's title and source, cut to length, and its age in minutes."""
    return {
        "title": _one_line(headline.title, _TITLE_LENGTH),
        "source": _one_line(headline.source, _SOURCE_LENGTH) if headline.source else None,
        "minutes": headline.published and (now - headline.published) // _MINUTE,
    }


def _age(minutes: int | None) -> str:
    """Format an age in minutes as 35m ago, 5h ago or, from 48 hours, 2d ago."""
    if minutes is None:
        return f"age {fmt.ABSENT}"
    if minutes < 60:
        return f"{minutes}m ago"
    return f"{minutes // 60}h ago" if minutes < 48 * 60 else f"{minutes // (24 * 60)}d ago"
