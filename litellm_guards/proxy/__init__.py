"""The only code that imports litellm. `callbacks: ["litellm_guards.proxy.guards"]` loads it."""

from litellm_guards.proxy.startup import start

__all__ = ["guards"]

guards = start()
