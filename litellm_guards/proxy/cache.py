"""Keeps a cut turn out of LiteLLM's response cache, which reads `no-store` from a call's controls once it has ended."""

from litellm_guards.core import Json
from litellm_guards.proxy.internals.features import Defaults


class CacheControls:
    """Those of one request. The router may copy them, and each layer of a bridged call stores by its own."""

    def __init__(self) -> None:
        self._from_request = False
        self._layers: list[Json] = []

    def take(self, data: Json) -> None:
        """Before routing. The copy is for controls that came from a key, as its other requests share them."""
        if isinstance(given := data.get("cache"), dict) and given:
            data["cache"], self._from_request = dict(given), True

    def attach(self, kwargs: Json) -> Json:
        """After routing. Returns the arguments to add to this layer's call."""
        given = kwargs.get("cache") or {}
        if Defaults.response_cache is None or not isinstance(given, dict):
            return {}
        # A deployment's are shared, so they are copied. A request's are not: with `no-cache`, LiteLLM goes by those.
        self._layers.append(given if self._from_request else dict(given))
        return {"cache": self._layers[-1]}

    def forbid_storing(self) -> None:
        for controls in self._layers:
            controls["no-store"] = True
