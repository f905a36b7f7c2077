"""Tell when a server has cut a prompt to fit its context, which Ollama does without a word."""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from trader_core import Reply, Request, ServiceError

_SMALLEST_CONTEXT = 256
_MOST_CHARS_PER_TOKEN = 4.5  # These prompts are dense with figures, and have under 3.


class ContextCheck:
    """Detects a cut prompt, by comparing a reply's token counts with the server's context size.

    Ollama counts a prompt that it has cut as exactly its context. A low count alone proves nothing,
    as a server may leave out a prefix that it had cached.
    """

    def __init__(self, model: str, loaded_models: Callable[[], Any]) -> None:
        """Set up the check for one model. `loaded_models` fetches Ollama's `/api/ps`."""
        self._names = {model.lower(), f"{model.lower()}:latest"}
        self._loaded_models = loaded_models
        self._known_size: int | None = None

    def require_whole(self, request: Request, body: Mapping[str, Any], reply: Reply) -> None:
        """Raise `ServiceError` if the server has cut the prompt. `body` is the response's JSON."""
        sent = reply.input_tokens
        if not sent:
            return
        size = (self._ollama_size() if _is_ollama(body) else None) or _apparent_size(request, sent)
        # When a reply fills the context, Ollama drops the start of the prompt and goes on.
        if size and (sent >= size or sent + (reply.output_tokens or 0) > size):
            self._known_size = None
            raise ServiceError(
                f"the prompt and its reply do not fit the server's context of {size:,} tokens, "
                "so it cut the prompt. Raise the context size (for Ollama, "
                "OLLAMA_CONTEXT_LENGTH or the model's num_ctx), or show fewer sections."
            )

    def _ollama_size(self) -> int | None:
        """Return the context size in tokens that Ollama reports for the model; None if unknown."""
        if self._known_size is None:
            with suppress(ServiceError, TimeoutError, LookupError, TypeError, ValueError):
                for model in self._loaded_models()["models"]:
                    if str(model["name"]).lower() in self._names:
                        self._known_size = int(model["context_length"])
        return self._known_size


def _is_ollama(body: Mapping[str, Any]) -> bool:
    """Tell whether a response is from Ollama, by its fingerprint or the form of its id."""
    has_its_id = re.fullmatch("msg_[0-9a-f]{24}", str(body.get("id")))
    return body.get("system_fingerprint") == "fp_ollama" or bool(has_its_id)


def _apparent_size(request: Request, sent: int) -> int | None:
    """Return `sent`, the server's count of input tokens, if it suggests a cut prompt; else None.

    It does if it is a power of two, as a context's size is, and far too low for the text's length.
    """
    is_round = sent >= _SMALLEST_CONTEXT and sent.bit_count() == 1
    return sent if is_round and len(request.user) > _MOST_CHARS_PER_TOKEN * sent else None
