"""Looks LiteLLM's names up when they are used, so that a missing one turns off only the feature that needs it."""

from functools import cache
from importlib import import_module
from typing import Any, ClassVar

from litellm_guards.proxy.internals.required import UserAPIKeyAuth

_MISSING = object()


class Name:
    """One of LiteLLM's names, written `module:attribute`. On a `Feature` it reads as its current value, or None."""

    def __init__(self, path: str) -> None:
        self.path = path

    def __get__(self, _instance: object, _feature: type) -> Any:
        value = self._find()
        return None if value is _MISSING else value

    @property
    def exists(self) -> bool:
        return self._find() is not _MISSING

    def _find(self) -> object:
        module, _, attributes = self.path.partition(":")
        value = _module(module)
        for attribute in attributes.split("."):
            if value is _MISSING:
                break
            value = getattr(value, attribute, _MISSING)
        return value


class KeyField(Name):
    """A field of LiteLLM's keys. On a `Feature` it reads as a function, which gives a key's value or None."""

    def __init__(self, field: str) -> None:
        super().__init__(f"litellm.proxy._types:UserAPIKeyAuth.{field}")

    @property
    def _field(self) -> str:
        return self.path.rpartition(".")[2]

    def __get__(self, _instance: object, _feature: type) -> Any:
        return lambda key: getattr(key, self._field, None)

    @property
    def exists(self) -> bool:
        return self._field in UserAPIKeyAuth.model_fields


class Feature:
    """A part of the guard, with the `Name`s that it needs as its attributes. Check `is_on()` before using one."""

    loss: ClassVar[str | None]
    """What the log and `doctor` say when it is off. None where a LiteLLM that lacks the names has no need of it."""
    also_needs: ClassVar[tuple[Name, ...]] = ()
    """Names that it doesn't fetch from here: hooks, and the methods of objects that LiteLLM hands over."""

    @classmethod
    def names(cls) -> list[Name]:
        own = [value for value in vars(cls).values() if isinstance(value, Name)]
        return [*own, *cls.also_needs]

    @classmethod
    def missing(cls) -> list[str]:
        return [name.path.replace(":", ".") for name in cls.names() if not name.exists]

    @classmethod
    @cache
    def is_on(cls) -> bool:
        return not cls.missing()


@cache
def _module(name: str) -> object:
    try:
        return import_module(name)
    except ImportError:
        return _MISSING
