"""What feeds, brokers and models share: deadlines, retries, proxies and giving up."""

from trader_plugins.http.errors import NoAnswer, Outage, Refusal, TooManyRequests
from trader_plugins.http.limits import Body, Deadline
from trader_plugins.http.service import BaseUrl, Service, ServiceSettings

__all__ = [
    "BaseUrl",
    "Body",
    "Deadline",
    "NoAnswer",
    "Outage",
    "Refusal",
    "Service",
    "ServiceSettings",
    "TooManyRequests",
]
