"""How many tokens a prompt and its reply are likely to take."""

from trader_core.api.model import ModelSettings
from trader_core.prompt.sections import sample_messages
from trader_core.prompt.template import Messages, Prompt, Template

CHARS_PER_TOKEN = 3  # Prompts are dense with figures, which take more tokens than prose.
ASSUMED_REPLY_TOKENS, TOKENS_PER_ENTRY = 400, 70
_REAL_TO_SAMPLE_PROMPT = 1.25  # A real prompt has more closes and headlines than the sample.


def estimated_tokens(messages: Messages) -> int:
    return (len(messages.system) + len(messages.user)) // CHARS_PER_TOKEN


def reply_tokens(prompt: Prompt) -> int:
    return TOKENS_PER_ENTRY * len(prompt.inputs.get("symbols") or ()) or ASSUMED_REPLY_TOKENS


def usual_tokens(template: Template, symbols: int = 1) -> int:
    """Return the size of one prompt, going by the sections' samples."""
    one, two = (estimated_tokens(sample_messages(template, count)) for count in (1, 2))
    return round((one + (two - one) * (symbols - 1)) * _REAL_TO_SAMPLE_PROMPT)


def too_many_symbols(template: Template, model: ModelSettings, symbols: int) -> str | None:
    """Say how many fit into one prompt and its reply, if these do not."""
    if symbols > (fitting := model.max_tokens // TOKENS_PER_ENTRY):
        return (
            f"a reply of {model.max_tokens:,} tokens fits {fitting:,} symbols, not {symbols:,}. "
            f"Name fewer, or raise the model's max_tokens to {symbols * TOKENS_PER_ENTRY:,}."
        )
    shared, needed = usual_tokens(template, 0), usual_tokens(template, symbols)
    if needed <= (room := model.context_tokens - model.max_tokens):
        return None
    fitting = max((room - shared) * symbols // max(needed - shared, 1), 0)
    return (
        f"a context of {model.context_tokens:,} tokens fits {fitting:,} symbols, not {symbols:,}. "
        "Name fewer, show fewer sections, or set the model's context_tokens if it takes more."
    )
