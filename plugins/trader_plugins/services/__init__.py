"""What the adapters to remote services share: pacing, retries and giving up."""

from trader_plugins.services.errors import Outage, Refusal
from trader_plugins.services.service import Service
from trader_plugins.services.settings import BaseUrl, ServiceSettings

__all__ = ["BaseUrl", "Outage", "Refusal", "Service", "ServiceSettings"]
