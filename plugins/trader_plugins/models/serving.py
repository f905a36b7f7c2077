"""What the providers that are reached over HTTP have in common."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Annotated, Any, TypeVar
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field
from tenacity import RetryCallState, Retrying, retry_if_exception, stop_after_attempt

from trader_core import InputError, ModelSettings, ServiceError, secret

T = TypeVar("T")

NO_KEY = "none"
"""Given to an SDK so that it looks for no key of its own. The header is then left out."""
MAX_RESPONSE_BYTES = 8 * 2**20


def _plain_url(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise ValueError("give a URL that starts with http:// or https://")
    if parts.username or parts.password or parts.query:
        raise ValueError("keep keys out of the URL, which is recorded; use api_key_env")
    return url.rstrip("/")


class ServedSettings(ModelSettings):
    base_url: Annotated[str, AfterValidator(_plain_url)] | None = Field(
        None, description="Another server. It gets no key unless api_key_env names one."
    )
    api_key_env: str | None = Field(None, description="The variable that holds the key.")
    retries: int = Field(2, ge=0, le=10, description="After a rate limit or a server error.")

    def key(self, usual_variable: str) -> str | None:
        """The provider's usual key goes to the provider's own address alone."""
        variable = self.api_key_env or (None if self.base_url else usual_variable)
        if variable and not variable.replace("_", "").isalnum():
            raise InputError("api_key_env takes the name of a variable, not the key itself.")
        return secret(variable) if variable else None


class HttpError(ServiceError):
    def __init__(self, status: int | None, body: object = None, retry_after: str = "") -> None:
        """No status means that the server could not be reached."""
        detail = body.get("error", body) if isinstance(body, dict) else None
        detail = detail.get("message") if isinstance(detail, dict) else detail
        said = f": {detail[:200]}" if isinstance(detail, str) else ""
        super().__init__(f"HTTP {status}{said}" if status else "the server could not be reached")
        self.passing = status is None or status in (408, 409, 429) or status >= 500
        self.retry_after = float(retry_after) if retry_after.isdecimal() else None


def http_client(sdk: Any) -> Any:
    """Return the SDK's HTTP client, set to follow no redirect and to read no endless response."""
    hooks = {"response": [_cap_response]}
    return sdk.DefaultHttpxClient(follow_redirects=False, event_hooks=hooks)


def _cap_response(response: Any) -> None:
    """Count the bytes after decompression, so that a small download cannot fill the memory."""
    uncapped = response.iter_bytes

    def capped(chunk_size: int | None = None) -> Iterator[bytes]:
        size = 0
        for chunk in uncapped(chunk_size):
            if (size := size + len(chunk)) > MAX_RESPONSE_BYTES:
                raise ServiceError(f"the response is larger than {MAX_RESPONSE_BYTES >> 20} MB")
            yield chunk

    response.iter_bytes = capped
    try:
        response.read()
    finally:
        del response.iter_bytes


@contextmanager
def translated(package: str) -> Iterator[None]:
    """Both SDKs name their errors alike. One is imported only once it is used, as that is slow."""
    sdk = import_module(package)
    try:
        yield
    except sdk.APITimeoutError:
        raise TimeoutError from None
    except sdk.APIConnectionError as error:
        if isinstance(error.__cause__, ServiceError):
            raise error.__cause__ from None
        raise HttpError(None) from None
    except sdk.APIStatusError as error:
        retry_after = error.response.headers.get("retry-after", "")
        raise HttpError(error.status_code, error.body, retry_after) from None


def with_retries(settings: ServedSettings, attempt: Callable[[float], T]) -> T:
    """Call `attempt` with the seconds that are left. A timeout may be billed, so it is final."""
    deadline = time.monotonic() + settings.timeout_seconds

    def pause(state: RetryCallState) -> float:
        error = state.outcome.exception() if state.outcome else None
        asked = error.retry_after if isinstance(error, HttpError) else None
        return 0.25 * 2.0**state.attempt_number if asked is None else asked

    def too_late(state: RetryCallState) -> bool:
        return time.monotonic() + pause(state) >= deadline

    attempts = stop_after_attempt(settings.retries + 1)
    retrying = Retrying(
        retry=retry_if_exception(lambda error: isinstance(error, HttpError) and error.passing),
        wait=pause,
        stop=lambda state: attempts(state) or too_late(state),
        reraise=True,
    )
    return retrying(lambda: attempt(max(deadline - time.monotonic(), 0.01)))
