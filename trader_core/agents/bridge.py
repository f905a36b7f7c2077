"""A server on loopback through which an agent of another framework reaches the gateway.

There is one for the process. Each conversation has a key of its own, which ends with it.
"""

import json
import logging
import os
import secrets
from collections.abc import Iterable, Iterator
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace
from functools import cache
from http import HTTPStatus
from threading import Lock, Thread
from typing import Any
from urllib.request import getproxies
from wsgiref.types import StartResponse, WSGIEnvironment

from waitress.server import create_server

from trader_core.agents import openai_wire as wire
from trader_core.agents.conversation import Conversation, storable_text
from trader_core.agents.tools import sorted_json
from trader_core.api.errors import ServiceError
from trader_core.api.model import Message, Reply
from trader_core.api.secrets import describe
from trader_core.common.own_data import cores_addresses, on_behalf_of
from trader_core.prompt.template import Messages

_HOST = "127.0.0.1"
_THREADS = 64
_MAX_BODY_BYTES = 2**23
_CHECK_SECONDS = 0.05

_guests: dict[str, "Guest"] = {}
_setting_up = Lock()
"""Held by a conversation from the time it gets its key until its first call.

It is held to the end if that key is then in the environment, which all threads share.
"""


class Guest:
    """One conversation's use of the server."""

    def __init__(self, conversation: Conversation, base_url: str) -> None:
        self.base_url = base_url
        self.key = f"trader-{secrets.token_urlsafe(24)}"
        self._conversation = conversation
        self._is_setting_up = [True]
        self._environment = dict(os.environ)
        self._latest: dict[bytes, Future[wire.Response]] = {}
        """By its body, the response to the last request that had it."""
        self._turns: dict[str, Message] = {}
        """Each turn in which a model asked for tools, by `_place_of`."""
        self._responses: dict[str, Messages] = {}
        """For the Responses API, all turns up to each response, by its id."""

    def leave(self) -> None:
        """Make the key worthless, and put back any variables that the agent has set to it."""
        _guests.pop(self.key, None)
        for name, value in list(os.environ.items()):
            if value in (self.key, self.base_url) and self._is_setting_up:
                del os.environ[name]
                if name in self._environment:
                    os.environ[name] = self._environment[name]
        self._let_the_next_begin()

    def answer(self, method: str, path: str, body: bytes, *, is_a_retry: bool) -> wire.Response:
        """Return the response to a request.

        An SDK that has tired of waiting asks again. That gets the first request's response.
        """
        if is_a_retry and body in self._latest:
            return self._latest[body].result()
        response = self._latest[body] = Future[wire.Response]()
        try:
            response.set_result(self._serve(method, path, body))
        except ServiceError as error:  # No SDK sends a request again after this status.
            response.set_result(wire.error(HTTPStatus.BAD_REQUEST, str(error)))
        except Exception as error:
            response.set_exception(error)
        return response.result()

    def _serve(self, method: str, path: str, body: bytes) -> wire.Response:
        """Return a new response. Raise `ServiceError` if the decision has failed."""
        conversation = self._conversation
        if method == "GET" and path == "/v1/models":
            return wire.models(conversation.agent.models)
        if self.key not in os.environ.values():
            self._let_the_next_begin()
        try:
            if method != "POST" or path not in wire.APIS:
                raise ValueError(f"only {' and '.join(wire.APIS)} are served, not {path}")
            api = wire.APIS[path]
            # A prompt that had the key in it could never be asked again.
            given = json.loads(storable_text(body.decode().replace(self.key, "[redacted]")))
            asked = api.read(given, self._responses)
            model = self._table_of(given.get("model"))
            messages = self._with_native_turns(model, asked.messages)
            messages.prompt_hash  # noqa: B018  It raises on text that cannot be stored.
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            cause = str(error) if type(error) is ValueError else describe(error)
            conversation.abort("invalid_request", f"The agent's request was refused: {cause:.300}")
        reply = conversation.call(model, messages, asked.schema)
        name = self._remember(model, messages, reply)
        return api.write(given, reply, name, conversation.agent.models[model])

    def _table_of(self, model: object) -> str:
        """Return the [models] table that has this name, or else this id, or else the book's own."""
        agent = self._conversation.agent
        with_that_id = (name for name, model_id in agent.models.items() if model_id == model)
        return str(model) if model in agent.models else next(with_that_id, agent.own_model)

    def _with_native_turns(self, model: str, messages: Messages) -> Messages:
        """Put the model's own turns back as it gave them, with the thinking that the agent lacks.

        That is done only where all before them is as it was, since a provider refuses them else.
        """
        whole = replace(messages, later=())
        for turn in messages.later:
            if turn.tool_calls:
                turn = self._turns.get(_place_of(model, whole, turn), turn)
            whole = replace(whole, later=(*whole.later, turn))
        return whole

    def _remember(self, model: str, messages: Messages, reply: Reply) -> str:
        """Keep a model's turn for the requests that go on from it, and return an id for it."""
        turn = Message("assistant", reply.text, reply.tool_calls, native=reply.native)
        self._turns[_place_of(model, messages, turn)] = turn
        whole = replace(messages, later=(*messages.later, turn))
        name = f"resp_{whole.prompt_hash[:32]}"
        self._responses[name] = whole
        return name

    def _let_the_next_begin(self) -> None:
        with suppress(IndexError):
            self._is_setting_up.pop()  # Only one thread can succeed at this.
            _setting_up.release()


def admit(conversation: Conversation) -> Guest:
    """Give a conversation its address and key, once no other may be about to use its own."""
    while not _setting_up.acquire(timeout=_CHECK_SECONDS):
        conversation.require_open()
    try:
        guest = Guest(conversation, on_behalf_of(None, _address))
    except BaseException:
        _setting_up.release()
        raise
    _guests[guest.key] = guest
    conversation.on_close.append(guest.leave)
    try:
        conversation.require_open()
    except ServiceError:
        guest.leave()
        raise
    return guest


def _place_of(model: str, before: Messages, turn: Message) -> str:
    """Return what names a model's turn: all that came before it, and the tools that it calls."""
    calls = [(call.id, call.name, sorted_json(call.arguments)) for call in turn.tool_calls]
    return f"{model} {before.prompt_hash} {calls}"


@cache
def _address() -> str:
    """Start the server, and return its base URL."""
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)
    server: Any = create_server(
        _application,
        host=_HOST,
        port=0,
        threads=_THREADS,
        connection_limit=1000,
        max_request_body_size=_MAX_BODY_BYTES,
        asyncore_use_poll=True,
    )
    Thread(target=server.run, daemon=True).start()
    cores_addresses.add((_HOST, int(server.effective_port)))
    if proxies := getproxies():  # An SDK would send even a request for loopback to the proxy.
        os.environ["no_proxy"] = ",".join(filter(None, [proxies.get("no"), _HOST]))
    return f"http://{_HOST}:{server.effective_port}/v1"


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_address.cache_clear)


def _application(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
    """Answer one HTTP request, for the conversation whose key it has."""
    guest = _guests.get(environ.get("HTTP_AUTHORIZATION", "").removeprefix("Bearer "))
    if guest is None:
        message = "This key is not that of a decision under way. Use chat.api_key."
        response = wire.error(HTTPStatus.UNAUTHORIZED, message)
    else:
        request = environ["REQUEST_METHOD"], environ["PATH_INFO"], environ["wsgi.input"].read()
        is_a_retry = environ.get("HTTP_X_STAINLESS_RETRY_COUNT", "0") != "0"
        response = guest.answer(*request, is_a_retry=is_a_retry)
    status = response.status
    start_response(f"{status.value} {status.phrase}", [("Content-Type", response.media_type)])
    return _without_a_length(response.body.encode())


def _without_a_length(body: bytes) -> Iterator[bytes]:
    """Yield a body so that its connection is closed after it. Agents seldom close their clients."""
    yield body
