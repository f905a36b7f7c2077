"""What the adapters to remote services share: pacing, retries and giving up."""

from trader_plugins.http.errors import Outage, Refusal
from trader_plugins.http.service import Service
from trader_plugins.http.settings import BaseUrl, ServiceSettings

__all__ = ["BaseUrl", "Outage", "Refusal", "Service", "ServiceSettings"]
