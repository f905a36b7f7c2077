"""The settings that every remote service takes."""

from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field

from trader_core import Settings


def _base_url(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise ValueError("must be an address that starts with http:// or https://")
    return url.rstrip("/")


BaseUrl = Annotated[str, AfterValidator(_base_url)]


class ServiceSettings(Settings):
    base_url: BaseUrl | None = None
    timeout_seconds: float = Field(default=8, gt=0)
    retries: int = Field(default=2, ge=0, le=10)
    retry_seconds: float = Field(default=0.5, ge=0)
    """The wait before the first retry. It doubles for each further one."""
    requests_per_minute: int = Field(default=180, gt=0)
    rate_limit_seconds: float = Field(default=90, ge=0, le=86_400)
    """The longest wait for a 429 to end."""
    pause_seconds: float = Field(default=60, ge=0)
    """How long a service that is down is left alone."""
