"""How many tokens a prompt and its reply are likely to take, and whether a model has room."""

import math
from bisect import bisect_left
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from trader_core.api.model import MAX_TIMEOUT_SECONDS, Model, ModelSettings
from trader_core.prompt.sections import sample_messages
from trader_core.prompt.template import Layout, Messages, Prompt, Template

CHARS_PER_TOKEN = 3  # Prompts are dense with figures, which take more tokens than prose.
ASSUMED_REPLY_TOKENS = 400
TOKENS_PER_ENTRY = 70
"""The length of one symbol's entry in a reply on a portfolio."""
_TOKENS_PER_OUTLOOK, _TOKENS_PER_BARE_OUTLOOK = 35, 15

# A real prompt has more closes, headlines and earlier decisions than the sample.
_USUAL_TO_SAMPLE = 1.25
_FULL_TO_USUAL = 1.5
_LEAST_THINKING_TOKENS = 2000
# The pace of a slow hosted model, in tokens a second.
_WRITING_PACE = 50
_READING_PACE = 10_000
_FASTEST_WRITING_PACE = 250


def estimated_tokens(messages: Messages) -> int:
    """Estimate the input tokens of a prompt from its length in characters."""
    rest = len(str(messages.rest())) if messages.needs_tools else 0
    return (len(messages.system) + len(messages.user) + rest) // CHARS_PER_TOKEN


def reply_tokens(prompt: Prompt) -> int:
    """Estimate the output tokens of the reply to a prompt, without thinking."""
    return tokens_per_symbol(prompt.template) * len(prompt.inputs.get("symbols") or [None])


def tokens_per_symbol(template: Mapping[str, Any]) -> int:
    """Estimate the output tokens for each symbol of a reply, given its template's record."""
    match Layout.of_record(template):
        case Layout.ONE_SYMBOL:
            return ASSUMED_REPLY_TOKENS
        case Layout.PORTFOLIO:
            return TOKENS_PER_ENTRY
        case Layout.FORECAST:
            has_reasons = template["strategy"]["settings"]["reasons"]
            return _TOKENS_PER_OUTLOOK if has_reasons else _TOKENS_PER_BARE_OUTLOOK


def usual_tokens(template: Template, symbols: int = 1) -> int:
    """Estimate the input tokens of one prompt on that many symbols, from the sections' samples."""
    return _Capacity(template).usual_prompt(symbols)


def full_tokens(template: Template, symbols: int) -> int:
    """Estimate the input tokens of one prompt when each symbol has all its headlines."""
    return _Capacity(template).full_prompt(symbols)


def too_many_symbols(template: Template, model: Model, symbols: int) -> str | None:
    """Return why one call on so many symbols is refused and what to change; None if it may run.

    It is refused only if even a fast model that does not think could not answer. The advice is
    that of `lack_of_room`, so that following it once is enough.
    """
    capacity = _Capacity(template)
    if capacity.can_work(model, symbols):
        return None
    return capacity.advice(model.config, symbols, partial(capacity.can_work, model))


def lack_of_room(template: Template, model: ModelSettings, symbols: int) -> str | None:
    """Return what to change so that a slow model that thinks can answer; None if nothing."""
    capacity = _Capacity(template)
    if not capacity.shortfalls(model, symbols):
        return None
    return capacity.advice(model, symbols, lambda count: not capacity.shortfalls(model, count))


class _Capacity:
    """Works out which model settings one call on several symbols needs, by their number."""

    def __init__(self, template: Template) -> None:
        self._first = estimated_tokens(sample_messages(template, 1))
        self._each_further = estimated_tokens(sample_messages(template, 2)) - self._first
        self._per_entry = tokens_per_symbol(template.record())
        self._is_a_forecast = template.layout is Layout.FORECAST

    def usual_prompt(self, symbols: int) -> int:
        """Estimate the input tokens on an ordinary day."""
        return round((self._first + self._each_further * (symbols - 1)) * _USUAL_TO_SAMPLE)

    def full_prompt(self, symbols: int) -> int:
        """Estimate the input tokens when each symbol has all its headlines and history."""
        return round(self.usual_prompt(symbols) * _FULL_TO_USUAL)

    def seconds(self, symbols: int) -> int:
        """Estimate how long a slow model takes, if it thinks for as long as it answers."""
        writing = 2 * self._per_entry * symbols / _WRITING_PACE
        return math.ceil(writing + self.full_prompt(symbols) / _READING_PACE)

    def shortfalls(self, model: ModelSettings, symbols: int) -> dict[str, int]:
        """Return the value needed for each model setting that is too low for that many symbols.

        The settings are `max_tokens`, `context_tokens` and `timeout_seconds`. Together the values
        are enough.
        """
        entries = self._per_entry * symbols
        reply = entries + max(entries, _LEAST_THINKING_TOKENS)
        needed = {
            "max_tokens": reply,
            "context_tokens": self.full_prompt(symbols) + max(reply, model.max_tokens),
            "timeout_seconds": self.seconds(symbols),
        }
        return {key: least for key, least in needed.items() if getattr(model, key) < least}

    def can_work(self, model: Model, symbols: int) -> bool:
        """Tell whether a fast model that does not think has room for that many symbols."""
        settings: ModelSettings = model.config
        entries = self._per_entry * symbols
        return (
            entries <= settings.max_tokens
            and self.usual_prompt(symbols) + settings.max_tokens <= settings.context_tokens
            and (model.stand_in or entries / _FASTEST_WRITING_PACE <= settings.timeout_seconds)
        )

    def advice(self, model: ModelSettings, symbols: int, fits: Callable[[int], bool]) -> str:
        """Return a message with the settings that so many symbols need, and how many fit now.

        `fits` tells whether the present settings have room for a number of symbols.
        """
        if self.seconds(symbols) > MAX_TIMEOUT_SECONDS:
            most = _largest_count(symbols, lambda n: self.seconds(n) <= MAX_TIMEOUT_SECONDS)
            remedy = (
                f'Name at most {most:,} symbols, or ask about each alone with strategy = "llm".'
            )
            if self._is_a_forecast:
                remedy = f"Set symbols_per_call to at most {most:,}."
            return f"one call on {symbols:,} symbols can take longer than any timeout. {remedy}"
        settings = ", ".join(f"{k} = {v}" for k, v in self.shortfalls(model, symbols).items())
        message = (
            f"one call on {symbols:,} symbols needs more room, with the model's thinking. "
            f"Set {settings} in the model's table, if the model takes that much."
        )
        fitting = _largest_count(symbols, fits)
        if fitting:
            fewer = "lower symbols_per_call" if self._is_a_forecast else "name fewer symbols"
            message += f" Or {fewer}: the present settings have room for {fitting:,}."
        return message


def _largest_count(limit: int, fits: Callable[[int], bool]) -> int:
    """Return the largest count from 1 to `limit` that fits, or 0. All smaller ones must fit too."""
    return bisect_left(range(1, limit + 1), True, key=lambda count: not fits(count))
