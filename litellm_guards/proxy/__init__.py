"""The only code that imports litellm. `callbacks: ["litellm_guards.proxy.guards"]` loads it."""

import sys

from litellm_guards.config import SettingError
from litellm_guards.proxy import compatibility
from litellm_guards.telemetry.log import logger

__all__ = ["guards"]

try:
    compatibility.check()  # before the import below, which would fail with less to say
    from litellm_guards.proxy.startup import start

    guards = start()
except (compatibility.IncompatibleLiteLLM, SettingError) as error:
    logger.critical("guards: %s", error)
    sys.tracebacklimit = 0  # or the message is lost under some 400 lines
    raise
