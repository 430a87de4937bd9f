"""Reads a LiteLLM config as LiteLLM does.

LiteLLM's own loader won't do: it takes seconds to import, starts a secret manager, and replaces each `os.environ/NAME`,
whose name `doctor` needs for its fixes and `init --add` must keep.
"""

import os
from collections import deque
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import yaml
from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError

from litellm_guards.cli.output import InputError, Problem
from litellm_guards.rules import Json

CALLBACK = "litellm_guards.proxy.guards"
LARGEST_BYTES = 8 * 1024 * 1024
_REFERENCE = "os.environ/"

# LiteLLM takes a key with nothing after it for an empty section.
Section = Annotated[Json, BeforeValidator(lambda value: {} if value is None else value)]
NoneAsEmptyList = BeforeValidator(lambda value: [] if value is None else value)


class Entry(BaseModel):
    """One deployment in `model_list`."""

    model_config = ConfigDict(extra="allow", coerce_numbers_to_str=True, protected_namespaces=())

    model_name: str
    litellm_params: Json
    model_info: Section = {}


class Credential(BaseModel):
    credential_name: str
    credential_values: Section = {}


class Config(BaseModel):
    """A config with its included files, for `doctor` and `init --add`. Each `os.environ/NAME` stands as written."""

    model_config = ConfigDict(extra="allow", protected_namespaces=())

    model_list: Annotated[list[Entry], NoneAsEmptyList] = []
    credential_list: Annotated[list[Credential], NoneAsEmptyList] = []
    litellm_settings: Section = {}
    callback_settings: Section = {}
    general_settings: Section = {}
    router_settings: Section = {}
    environment_variables: Section = {}

    def credential(self, name: object) -> Json:
        for known in self.credential_list:
            if known.credential_name == name:
                return known.credential_values
        return {}

    @property
    def has_secret_manager(self) -> bool:
        """LiteLLM then looks there for each `os.environ/NAME`, so one that is not set here may still have a value."""
        return bool(self.general_settings.get("key_management_system"))


def read_config(path: Path) -> Config:
    try:
        return Config.model_validate(_with_includes(path))
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(f"{path}: {'.'.join(map(str, first['loc']))}: {first['msg']}") from None


def export_variables(config: Config) -> list[Problem]:
    """Set the config's `environment_variables` in this process, as LiteLLM does. Returns those that can't be set."""
    problems = []
    for name, value in resolved(config.environment_variables).items():
        try:
            if value is not None:
                os.environ[name] = str(value)
        except (ValueError, OSError):
            shown = name.partition("=")[0]  # what follows may be a secret
            fix = "write it as NAME: VALUE, with no = in the name and no NUL in either"
            problems.append(Problem(f"'{shown}' in environment_variables can't be set", fix))
    return problems


def reference_to(variable: str) -> str:
    return _REFERENCE + variable


def variable_in(value: object) -> str | None:
    if isinstance(value, str) and value.startswith(_REFERENCE):
        return value.removeprefix(_REFERENCE)
    return None


def resolved(section: Json, variables: Mapping[str, str] = os.environ, depth: int = 2) -> Json:
    """With each `os.environ/NAME` replaced. Nothing that the guard reads lies deeper than two levels."""

    def resolve(value: Any) -> Any:
        if isinstance(value, dict) and depth > 1:
            return resolved(value, variables, depth - 1)
        name = variable_in(value)
        if name is None:
            return value
        if not name.isprintable():
            return None
        return variables.get(name)

    return {key: resolve(value) for key, value in section.items()}


def _with_includes(root: Path) -> Json:
    """Breadth first, each file once. A list is extended, and any other value is replaced."""
    config: Json = {}
    waiting = deque([root])
    seen = set()
    while waiting:
        path = waiting.popleft()
        real_path = os.path.realpath(path)
        if real_path in seen:
            continue
        seen.add(real_path)
        part = _read_yaml(path)
        waiting += _included(part.pop("include", []), path, root)
        for key, value in part.items():
            if isinstance(value, list) and isinstance(config.get(key), list):
                config[key] = config[key] + value
            else:
                config[key] = value
    return config


def _included(names: object, path: Path, root: Path) -> list[Path]:
    """Each is beside the file that names it, or else beside the first file."""
    if not isinstance(names, list) or not all(isinstance(name, str) and name.isprintable() for name in names):
        raise InputError(f"{path}: include should be a list of paths")
    paths = []
    for name in names:
        if os.path.exists(root.parent / name) and not os.path.exists(path.parent / name):
            paths.append(root.parent / name)
        else:
            paths.append(path.parent / name)
    return paths


def _read_yaml(path: Path) -> Json:
    try:
        with path.open("rb") as file:
            content = file.read(LARGEST_BYTES + 1)
        if len(content) > LARGEST_BYTES:
            raise InputError(f"{path} is over {LARGEST_BYTES} bytes, the limit for a config")
        config = yaml.safe_load(content.decode("utf-8-sig")) or {}
    except OSError as error:
        raise InputError(f"can't read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text, so LiteLLM can't read it either; save it as UTF-8") from None
    except yaml.MarkedYAMLError as error:  # its own message quotes the line, which may hold a key
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"{path}{line} is not valid YAML: {error.problem}") from None
    except (yaml.YAMLError, ValueError, LookupError, AttributeError) as error:
        # PyYAML raises the last three for a bad value under a tag, as in `!!bool x`.
        raise InputError(f"{path} is not valid YAML: {str(error).splitlines()[0]}") from None
    except RecursionError:
        raise InputError(f"{path} is nested too deeply to read") from None
    if not isinstance(config, dict):
        raise InputError(f"{path} should be a mapping, with model_list in it")
    return config
