"""What Ollama says of its models on the routes that load none of them."""

import re
from dataclasses import dataclass
from typing import Self

from litellm_guards.rules import Json
from litellm_guards.servers.server import NoAnswer, Server, objects, positive_int

CLOUD_HOST = "ollama.com"
_FIRST_WITH_TRUNCATE = (0, 12, 6)


@dataclass(frozen=True)
class Modelfile:
    """What `/api/show` tells of one model."""

    weights: str | None = None
    num_ctx: int | None = None
    num_predict: int | None = None
    trained_window: int | None = None
    is_remote: bool = False
    runs_on_mlx: bool = False
    lacks_tools: bool = False

    @classmethod
    async def of(cls, server: Server, model: str) -> Self:
        """Empty where the server won't show it."""
        try:
            shown = await server.post("/api/show", {"model": model})
        except NoAnswer:
            return cls()
        weights = re.search(r"^FROM (.+)", str(shown.get("modelfile")), re.MULTILINE)
        found = re.findall(r"^(\w+) +(\d{1,12})$", str(shown.get("parameters")), re.MULTILINE)
        parameters = {name: int(value) for name, value in found}
        about = shown.get("model_info")
        architecture = about.get("general.architecture") if isinstance(about, dict) else None
        trained = positive_int(about, f"{architecture}.context_length")
        details = shown.get("details")
        capabilities = shown.get("capabilities")
        return cls(
            weights=weights[1] if weights else None,
            num_ctx=parameters.get("num_ctx"),
            num_predict=parameters.get("num_predict"),
            trained_window=trained,
            is_remote=bool(shown.get("remote_host")),
            runs_on_mlx=isinstance(details, dict) and details.get("format") == "safetensors",
            lacks_tools=isinstance(capabilities, list) and "tools" not in capabilities,
        )

    def runs_as(self, other: Self) -> bool:
        """Two such models share one runner, which is listed under the name that loaded it."""
        return self.weights is not None and (self.weights, self.num_ctx) == (other.weights, other.num_ctx)


async def running(server: Server) -> list[Json]:
    models = (await server.get("/api/ps")).get("models")
    if not isinstance(models, list):
        raise NoAnswer("its reply is no list of running models", 200)
    return objects(models)


async def ignores_truncate(server: Server) -> bool:
    """Whether its release is older than that field. A build from source says 0.0.0."""
    try:
        version = str((await server.get("/api/version")).get("version"))
    except NoAnswer:
        return False
    numbers = re.findall(r"\d{1,6}", version)[:3]
    release = tuple(int(number) for number in numbers)
    return (0, 0, 0) < release < _FIRST_WITH_TRUNCATE


def is_cloud_name(name: str) -> bool:
    return re.search(r":(?:[^:/]*-)?cloud$", name, re.IGNORECASE) is not None


def namespace(name: object) -> str | None:
    """That of a name as Ollama lists it, which always has a tag."""
    *path, last = str(name).split("/")
    if ":" not in last:
        return None
    return path[-1] if path else "library"


def full_name(name: object) -> str:
    """As Ollama compares names: with a tag, without its own registry, and in any case."""
    short = str(name).lower().removeprefix("registry.ollama.ai/").removeprefix("library/")
    return short if ":" in short.rpartition("/")[2] else f"{short}:latest"
