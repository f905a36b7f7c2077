"""Repeats a read from the broker, so that a passing error does not end a run's work."""

import logging
import time
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from trader_core.api.broker import Broker
from trader_core.api.secrets import describe

P = ParamSpec("P")
T = TypeVar("T")
log = logging.getLogger(__name__)

_PAUSES_IN_POLLS = (1, 3)
_NO_RETRY_AFTER_SECONDS = 5


def with_retries(broker: Broker, read: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """Call one of the broker's reads up to three times. A plugin need not have retries itself.

    A failure that took long is not repeated: the service hangs, or the plugin has done the waiting.
    """
    started = time.monotonic()
    for polls in _PAUSES_IN_POLLS:
        try:
            return read(*args, **kwargs)
        except Exception as error:
            if time.monotonic() - started >= _NO_RETRY_AFTER_SECONDS:
                raise
            log.info("Asking the broker again: %s", describe(error))
            time.sleep(broker.poll_seconds * polls)
    return read(*args, **kwargs)
