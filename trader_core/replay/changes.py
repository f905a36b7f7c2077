"""The one thing that a replay changes: the model, a section or the wording."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

from trader_core.api.errors import InputError
from trader_core.api.plugin import Plugin
from trader_core.api.secrets import describe
from trader_core.api.section import Facts
from trader_core.api.strategy import ModelStrategy
from trader_core.common.json_text import digest, dump, load
from trader_core.config.build import Builder
from trader_core.config.setup import Endpoint
from trader_core.journal.calls import Question
from trader_core.prompt.reply import subjects_of
from trader_core.prompt.template import (
    Layout,
    Prompt,
    Template,
    build_messages,
    drop_block,
    records_of,
    render_block,
)
from trader_core.replay.agents import agent_of
from trader_core.replay.originals import Original
from trader_core.replay.verify import template_today

Key = tuple[str, str]
"""Questions with one key are asked once. Two books never share one."""


class ModelQuestion(NamedTuple):
    """A question, with the model to put it to."""

    endpoint: Endpoint
    question: Question

    @property
    def key(self) -> Key:
        """The book's name and the question's key, which together are unique in a replay."""
        return self.question.book, self.question.key


@dataclass(frozen=True, slots=True)
class Change:
    """What a replay changes: the `model` that is asked, or the section that it goes `without`.

    With neither, the recorded facts are worded anew by the plugins that are installed now.
    """

    model: str | None = None
    without: str | None = None

    @property
    def rewords(self) -> bool:
        """Whether the change is today's wording."""
        return not self.model and not self.without

    def __str__(self) -> str:
        if self.without:
            return f"without {self.without}"
        return f"with model {self.model}" if self.model else "with today's wording"

    def apply(self, builder: Builder, original: Original) -> ModelQuestion:
        """Return a recorded decision's question with this change made."""
        prompt = original.prompt()
        if self.model:
            return _question(builder, builder.endpoint(self.model), original, prompt)
        if self.without:
            prompt = _without(prompt, self.without)
        else:
            prompt = _reworded(_template(builder, original.book, dump(prompt.template)), prompt)
        return _question(builder, _same_model(builder, original), original, prompt)


def unchanged(builder: Builder, original: Original) -> ModelQuestion:
    """Return a decision's very same prompt for the same model, to measure the noise floor."""
    return _question(builder, _same_model(builder, original), original, original.prompt())


def _question(
    builder: Builder, endpoint: Endpoint, original: Original, prompt: Prompt
) -> ModelQuestion:
    """Return a replay's question, whose key is made of the model and the prompt.

    For an agent, the model's part also covers its settings, its code and its other models.
    """
    asked: list[object] = [endpoint.name, endpoint.identity]
    if prompt.is_of_an_agent:
        strategy, further, code = agent_of(builder, prompt.template)
        asked += [strategy.stamp(), prompt.template, code, *(one.identity for one in further)]
    key = f"replay/{digest(asked)}/{prompt.messages.prompt_hash}"
    question = Question(key, original.book, original.day, subjects_of(prompt), prompt)
    return ModelQuestion(endpoint, question)


def _same_model(builder: Builder, original: Original) -> Endpoint:
    """Return the model that made the decision, as the config has it now.

    Raise `InputError` if its [models.NAME] table is gone, or now has another model or settings.
    """
    recorded = original.model
    endpoint = builder.endpoint(recorded["name"])
    if any(recorded.get(k) != v for k, v in endpoint.identity.items() if k != "base_url"):
        raise InputError(
            f"[models.{endpoint.name}] is no longer the {recorded['model']} that decided, "
            f"with the same settings. Restore it, or replay with --model {endpoint.name}."
        )
    return endpoint


def _without(prompt: Prompt, name: str) -> Prompt:
    """Return the prompt without one section.

    It is cut from the stored text, so that nothing else changes even after an upgrade.
    """
    if prompt.is_of_an_agent:  # Its tool goes too.
        strategy = {**prompt.template["strategy"], "without": name}
        prompt = replace(prompt, template={**prompt.template, "strategy": strategy})
    parts = prompt.template["sections"]
    if all(part["stamp"].rpartition("@")[0] != name for part in parts):
        return prompt
    [stamp] = [part["stamp"] for part in parts if part["stamp"].rpartition("@")[0] == name]

    def others(records: Facts) -> Facts:
        return {key: value for key, value in records.items() if key != name}

    inputs = {**prompt.inputs, "sections": others(prompt.inputs["sections"])}
    if prompt.layout is not Layout.ONE_SYMBOL:
        inputs["symbols"] = {symbol: others(own) for symbol, own in inputs["symbols"].items()}
    return Prompt(
        replace(prompt.messages, user=drop_block(prompt.messages.user, stamp)),
        {**prompt.template, "sections": [part for part in parts if part["stamp"] != stamp]},
        inputs,
        prompt.schema,
    )


@lru_cache(16)
def _template(builder: Builder, book: str, record: str) -> Template:
    """Return a recorded template with the plugins of today, and the book's present strategy.

    `record` is that template as JSON. Sections keep their recorded settings, under which the facts
    were gathered.
    """
    strategy = None
    with suppress(InputError):
        strategy = builder.strategy(book)
    own = strategy if isinstance(strategy, ModelStrategy) else None
    return template_today(builder.registry, load(record), own)


def unbuilt_strategy(builder: Builder, book: str) -> str | None:
    """Return a note if today's config has the book, and its strategy cannot be built from it."""
    try:
        if book in builder.tables.books:
            builder.strategy(book)
    except InputError as error:
        return f"{book} was asked with its recorded settings and instructions, not today's. {error}"
    return None


def _reworded(template: Template, prompt: Prompt) -> Prompt:
    """Render a prompt's stored facts with this template."""
    try:
        with _blaming(template.strategy):
            messages = build_messages(template, prompt.inputs)
            return Prompt(messages, template.record(), prompt.inputs, template.reply_schema())
    except InputError:
        _name_the_section_that_fails(template, prompt)
        raise


def _name_the_section_that_fails(template: Template, prompt: Prompt) -> None:
    """Raise `InputError` for the first section that cannot render its facts, if there is one."""
    for section in (slot.section for slot in template.slots):
        for symbol in dict.fromkeys([prompt.inputs["symbol"], *subjects_of(prompt)]):
            record = records_of(prompt.inputs, symbol).get(section.name, {})
            with _blaming(section):
                render_block(section, record.get("facts"))


@contextmanager
def _blaming(plugin: Plugin) -> Iterator[None]:
    """Turn any error into an `InputError` that names the plugin."""
    try:
        yield
    except Exception as error:
        raise InputError(f"{plugin.stamp()} cannot render its facts: {describe(error)}") from None
