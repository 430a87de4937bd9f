"""What all set-ups share: the model that they point at, and what `connect` and `run` ask of each."""

import json
import tomllib
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from litellm_guards.cli.agents.overlay import parsed
from litellm_guards.rules import Json

NAME = "litellm-guards"
"""Of our files, and of our provider. The user's own config may have a `litellm`, whose keys would mix with ours."""
NO_KEY = "none"  # for a proxy that takes none; an agent would otherwise look for the key of its maker's API
_MAX_OUTPUT_TOKENS = 32000
_MAX_STEP_TOKENS = 16000


class FromShell(str):
    """Our own text, for the shell to expand. Any other text is quoted, so that it stays text."""


@dataclass(frozen=True)
class SetUp:
    """What `connect` prints for one client."""

    command: str
    """What starts the agent afterwards."""
    variables: Mapping[str, str] = field(default_factory=dict)
    folder: str = ""
    files: Mapping[str, str] = field(default_factory=dict)
    """JSON or TOML, by its name in `folder`."""
    first_on_path: str = ""
    """A folder with a wrapper of the agent's program."""
    notes: list[str] = field(default_factory=list)
    """What the user should know, such as a file of theirs that wins over the set-up."""


@dataclass(frozen=True)
class Launch:
    """What one start of an agent needs, beside the user's own environment."""

    arguments: list[str]
    """Ours and the user's."""
    variables: Mapping[str, str] = field(default_factory=dict)
    files: Mapping[Path, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    """What the user is told before the agent starts."""


@dataclass(frozen=True)
class ProxyModel:
    """One model of a proxy, with the sizes that a client is to keep to."""

    root: str
    """The proxy's address, without `/v1`."""
    model: str
    window: int
    output_limit: int
    budget: int
    """The proxy's thinking budget. 0 is none."""
    key_variable: str | None
    timeout_ms: int = 3_600_000
    """How long the agent waits in silence. Its own five minutes are too few for a long prompt on a slow server."""

    @property
    def reserve(self) -> int:
        """Compact when this many tokens are free: enough for a summary, and for the agent's last step before it."""
        return self.output_limit + min(self.window // 8, _MAX_STEP_TOKENS)

    @property
    def key_from_shell(self) -> str:
        if self.key_variable is None:
            return NO_KEY
        return FromShell(f"${self.key_variable}")

    @property
    def headers(self) -> dict[str, str]:
        """Keep half of the output limit for the answer, as a summary needs."""
        half = self.output_limit // 2
        if self.budget > half > 0:
            return {"x-guards-max-thinking-tokens": str(half)}
        return {}


class Client(ABC):
    """A program that `connect` can point at a proxy."""

    least_window = 0
    """The smallest useful context window. Below it, the client's own prompt and reserve take nearly all of it."""
    output_share = 1 / 4

    def output_limit(self, window: int, cap: int) -> int:
        share = int(window * self.output_share)
        return max(1, min(share, cap or _MAX_OUTPUT_TOKENS, _MAX_OUTPUT_TOKENS))

    @abstractmethod
    def set_up(self, target: ProxyModel) -> SetUp:
        """For `connect`. It lasts, and holds no key."""


class Agent(Client):
    """A client that `run` can start too."""

    program: str

    @property
    def wrapper_folder(self) -> str:
        """Where its wrapper is, if it has one: a script that adds what only an option of the agent can set."""
        return str(Path(__file__).with_name("wrappers") / self.program)

    @abstractmethod
    def launch(self, target: ProxyModel, environment: Mapping[str, str], folder: Path, *arguments: str) -> Launch:
        """For `run`: laid over the user's own settings for one start. Its files go in `folder`, which is private."""

    @abstractmethod
    def resume_arguments(self, arguments: Sequence[str]) -> list[str]:
        """What resumes the session that `arguments` started. The options that restrict the agent stay."""


class Other(Client):
    """Any client of OpenAI's API. No variable for the sizes is common to them, so those have names of ours."""

    def set_up(self, target: ProxyModel) -> SetUp:
        variables = {
            "OPENAI_BASE_URL": f"{target.root}/v1",
            "OPENAI_API_BASE": f"{target.root}/v1",
            "OPENAI_API_KEY": target.key_from_shell,
            "OPENAI_MODEL": target.model,
            "LITELLM_GUARDS_CONTEXT_WINDOW": str(target.window),
            "LITELLM_GUARDS_OUTPUT_LIMIT": str(target.output_limit),
            "LITELLM_GUARDS_COMPACT_AT": str(target.window - target.reserve),
        }
        note = (
            "if this client never compacts its history, set on_overflow: trim for the model, "
            "or send the header x-guards-on-overflow: trim"
        )
        return SetUp("", variables, notes=[note])


def as_json(value: object) -> str:
    return json.dumps(value, indent=2, ensure_ascii=False)


def read_settings(path: Path) -> Json:
    """An agent's file of JSON or TOML. A missing one is empty, and so is a damaged one, of which the agent tells."""
    parse = tomllib.loads if path.suffix == ".toml" else parsed
    try:
        return parse(path.read_text("utf-8-sig"))
    except (OSError, ValueError):
        return {}
