"""What the providers that are reached over HTTP have in common."""

from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Annotated, Any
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
_SERVER = "the server"
_LOOK_UP_SECONDS, _CONTEXT_SECONDS = 10, 2
_FIRST_PAUSE_SECONDS = 0.5

Send = Callable[..., Any]
"""An SDK's method `with_raw_response`, which has all its arguments but `timeout`."""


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
    retries: int = Field(2, ge=0, le=10, description="After a server error or a lost connection.")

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

        self._sdk, self._settings, self._address = sdk, settings, address
        self._context = ContextCheck(settings.model, self._loaded_models)
        self._proxy = proxy_for(address)
        # A client that is given a transport takes no proxy from the environment.
        route = {"transport": httpx2.HTTPTransport()} if is_local(address) else {}
        self._http = sdk.DefaultHttpxClient(
            follow_redirects=False,
            event_hooks={"response": [_read_within_limits]},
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
        deadline = Deadline(_SERVER, self._settings.timeout_seconds)
        backoff = Backoff(self._settings.retries, _FIRST_PAUSE_SECONDS)
        try:
            body = retried(partial(self._fetch, send, deadline), partial(_pause, backoff), deadline)
        except RateLimited as refusal:
            if self._settings.retries:
                raise
            raise ServiceError(str(refusal)) from None
        except NoAnswer:
            raise TimeoutError(through(self._proxy) if self._proxy else "") from None
        reply = read(body)
        if self._settings.base_url:
            self._context.require_whole(request, body, reply)
        return reply

    def look_up(self, send: Send) -> Any:
        """Return the JSON of a request that costs nothing, and is sent once."""
        return self._fetch(send, Deadline(_SERVER, _LOOK_UP_SECONDS))

    def _fetch(self, send: Send, deadline: Deadline) -> Any:
        """Send once within the deadline, and return the JSON unless it holds an error."""
        with naming(self._proxy):
            body = deadline.run(partial(self._exchange, send, deadline))
            raise_if_error(body)
        return body

    def _exchange(self, send: Send, deadline: Deadline) -> Any:
        """Call the SDK, and return the response's JSON. Its exceptions become ours."""
        try:
            response = send(timeout=deadline.seconds_left).http_response
        except self._sdk.APITimeoutError:
            raise Outage.timeout(_SERVER) from None
        except self._sdk.APIConnectionError as error:
            if isinstance(error.__cause__, ServiceError):
                raise error.__cause__ from None
            raise Outage.unreachable(_SERVER) from None
        except self._sdk.APIStatusError as error:
            retry_after = error.response.headers.get("retry-after", "")
            raise failure(error.status_code, _json(error.response), retry_after) from None
        return _json(response)

    def _loaded_models(self) -> Any:
        """Return Ollama's list of loaded models; None if the server gives none."""
        import httpx2

        url = f"{self._address.removesuffix('/v1')}/api/ps"
        deadline = Deadline(_SERVER, _CONTEXT_SECONDS)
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


def _read_within_limits(response: Any) -> None:
    """Read a response's body for the SDK, within the request's time and the limit on size."""
    deadline = Deadline(_SERVER, response.request.extensions["timeout"]["read"])
    response._content = deadline.read(response.iter_bytes())
