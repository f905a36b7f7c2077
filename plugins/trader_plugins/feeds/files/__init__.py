"""The `files` feed: bars, news, analyst ratings and earnings dates from the user's own files."""

from trader_core import Feed, hookimpl
from trader_plugins.feeds.files.feed import FilesFeed

__all__ = ["FilesFeed"]


@hookimpl
def trader_feeds() -> list[type[Feed]]:
    return [FilesFeed]
