"""What the providers that are reached over HTTP have in common."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from functools import partial
from types import ModuleType
from typing import Annotated, Any, TypeVar
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field

from trader_core import InputError, ModelSettings, RateLimited, Reply, Request, ServiceError, secret
from trader_plugins.http import BaseUrl, Deadline, NoAnswer, Outage
from trader_plugins.http.limits import Backoff, jittered, retried
from trader_plugins.http.proxy import is_local, naming, proxy_for, through
from trader_plugins.models.context import ContextCheck
from trader_plugins.models.failures import failure, raise_if_error

NO_KEY = "none"
"""Given to an SDK so that it looks for no key of its own. The header is then left out."""
DOWNLOAD = {"Accept": "application/binary"}
"""The header with which both SDKs ask for a file. The caller reads such a response itself."""
SERVER = "the server"
_LOOK_UP_SECONDS, _CONTEXT_SECONDS = 10, 2
_FIRST_PAUSE_SECONDS = 0.5
_CHUNK_BYTES = 2**18

T = TypeVar("T")
Send = Callable[..., Any]
"""An SDK's method `with_raw_response`, which has all its arguments but `timeout`."""
Explain = Callable[[Any], ServiceError]
"""Turns an SDK's exception into one of ours."""


def _without_credentials(url: str) -> str:
    """Return the URL, or raise `ValueError` if it has a user, a password or a query."""
    parts = urlsplit(url)
    if parts.username or parts.password or parts.query:
        raise ValueError("keep keys out of the URL, which is recorded; use api_key_env")
    return url


class ServedSettings(ModelSettings):
    """The keys of a [models.NAME] table whose provider is reached over HTTP."""

    base_url: Annotated[BaseUrl, AfterValidator(_without_credentials)] | None = Field(
        None, description="Another server. It gets no key unless api_key_env names one."
    )
    api_key_env: str | None = Field(None, description="The variable that holds the key.")
    retries: int = Field(
        2,
        ge=0,
        le=10,
        description="How often to ask again after a server error or a lost connection.",
    )

    def key(self, usual_variable: str) -> str | None:
        """Return the API key from the environment variable that `api_key_env` names.

        Without that setting, it is read from `usual_variable`, such as OPENAI_API_KEY. That key
        goes only to the provider's own address, so with a `base_url` the result is None.
        """
        variable = self.api_key_env or (None if self.base_url else usual_variable)
        if variable and not variable.replace("_", "").isalnum():
            raise InputError("api_key_env takes the name of a variable, not the key itself.")
        return secret(variable) if variable else None


class Server:
    """A model's server, reached through its maker's SDK. Both SDKs name their parts alike."""

    def __init__(self, sdk: ModuleType, settings: ServedSettings, address: str) -> None:
        import httpx2

        self.sdk, self.settings, self._address = sdk, settings, address
        self._context = ContextCheck(settings.model, self._loaded_models)
        self._proxy = proxy_for(address)
        # A client that is given a transport takes no proxy from the environment.
        route = {"transport": httpx2.HTTPTransport()} if is_local(address) else {}
        self._http = sdk.DefaultHttpxClient(
            follow_redirects=False,
            event_hooks={"request": [_write_within_limit], "response": [_read_within_limits]},
            **{"proxy": self._proxy} if self._proxy else route,
        )

    @property
    def client_options(self) -> dict[str, Any]:
        """The arguments for the SDK's client, which by itself would obey any Retry-After."""
        return {"base_url": self._address, "max_retries": 0, "http_client": self._http}

    def ask(self, request: Request, send: Send, read: Callable[[Any], Reply]) -> Reply:
        """Send a request, and return the reply that `read` finds in the response's JSON.

        An outage is retried within the one timeout. A rate limit is raised, for the core to wait.
        """
        deadline = Deadline(SERVER, self.settings.timeout_seconds)
        try:
            body = self.with_retries(partial(self.fetch, send, deadline), deadline)
        except RateLimited as refusal:
            if self.settings.retries:
                raise
            raise ServiceError(str(refusal)) from None
        except NoAnswer:
            raise TimeoutError(through(self._proxy) if self._proxy else "") from None
        reply = read(body)
        if self.settings.base_url:
            self._context.require_whole(request, body, reply)
        return reply

    def look_up(self, send: Send) -> Any:
        """Return the JSON of a request that costs nothing, and is sent once."""
        return self.fetch(send, Deadline(SERVER, _LOOK_UP_SECONDS))

    def with_retries(self, attempt: Callable[[], T], deadline: Deadline) -> T:
        """Return the result of `attempt`, trying again after an outage up to `retries` times."""
        backoff = Backoff(self.settings.retries, _FIRST_PAUSE_SECONDS)
        return retried(attempt, partial(_pause, backoff), deadline)

    def fetch(self, send: Send, deadline: Deadline, explain: Explain | None = None) -> Any:
        """Send once within the deadline, and return the JSON unless it holds an error."""
        body = _json(self.call(send, deadline, explain).http_response)
        with self.naming_the_proxy():
            raise_if_error(body)
        return body

    def call(self, send: Send, deadline: Deadline, explain: Explain | None = None) -> Any:
        """Call the SDK once within the deadline, and return its result.

        Its exceptions become ours through `explain`, by default the method of that name.
        """

        def exchange() -> Any:
            try:
                return send(timeout=deadline.seconds_left)
            except (self.sdk.APIConnectionError, self.sdk.APIStatusError) as error:
                raise (explain or self.explain)(error) from None

        with self.naming_the_proxy():
            return deadline.run(exchange)

    def explain(self, error: Any) -> ServiceError:
        """Return our error for the SDK's `APIStatusError` or `APIConnectionError`."""
        if isinstance(error, self.sdk.APIStatusError):
            retry_after = error.response.headers.get("retry-after", "")
            return failure(error.status_code, _json(error.response), retry_after)
        if isinstance(error, self.sdk.APITimeoutError):
            return Outage.timeout(SERVER)
        cause = error.__cause__
        return cause if isinstance(cause, ServiceError) else Outage.unreachable(SERVER)

    def naming_the_proxy(self) -> AbstractContextManager[None]:
        """Add the proxy, if there is one, to the message of a failure in the block."""
        return naming(self._proxy)

    def _loaded_models(self) -> Any:
        """Return Ollama's list of loaded models; None if the server gives none."""
        import httpx2

        url = f"{self._address.removesuffix('/v1')}/api/ps"
        deadline = Deadline(SERVER, _CONTEXT_SECONDS)
        try:
            return _json(deadline.run(partial(self._http.get, url, timeout=_CONTEXT_SECONDS)))
        except httpx2.HTTPError:
            return None


def _pause(backoff: Backoff, outage: Outage) -> float | None:
    """Return the seconds to the next attempt, or None. A timeout may be billed, so it is final."""
    seconds = None if isinstance(outage, NoAnswer) else backoff.take()
    if seconds is None:
        return None
    return jittered(seconds) if outage.retry_after is None else outage.retry_after


def token_count(usage: Any, key: str) -> int | None:
    """Return a count from a response's `usage`; None if it is missing or no whole number."""
    count = usage.get(key) if isinstance(usage, dict) else None
    return count if type(count) is int else None


def text_of(content: Any) -> str:
    """Return the text of a message. Of a list of chunks, thinking is left out."""
    match content:
        case str():
            return content
        case list():
            return "".join(map(text_of, content))
        case {"type": "text", "text": str(text)}:
            return text
    return ""


def _json(response: Any) -> Any:
    """Return a response's JSON; None if it has none."""
    try:
        return response.json()
    except (ValueError, RecursionError):
        return None


def _write_within_limit(request: Any) -> None:
    """Stop sending a request's body when its time is up, so that it cannot take effect later.

    A socket's timeout covers neither the look-up of the host nor a slow upload as a whole.
    """
    import httpx2

    deadline = Deadline(SERVER, request.extensions["timeout"]["write"])

    def chunks(parts: Iterable[bytes]) -> Iterator[bytes]:
        for part in parts:
            for start in range(0, len(part), _CHUNK_BYTES):
                deadline.check()
                yield part[start : start + _CHUNK_BYTES]

    body = chunks(request.stream)
    request.stream = httpx2.Request(request.method, request.url, content=body).stream


def _read_within_limits(response: Any) -> None:
    """Read a response's body for the SDK, within the request's time and the limit on size."""
    if response.is_success and response.request.headers.get("accept") == DOWNLOAD["Accept"]:
        return
    deadline = Deadline(SERVER, response.request.extensions["timeout"]["read"])
    response._content = deadline.read(response.iter_bytes())
