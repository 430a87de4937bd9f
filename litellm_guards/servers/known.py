"""The one list of the servers that we know."""

from litellm_guards.servers.generic import Backend
from litellm_guards.servers.kobold_cpp import KoboldCpp
from litellm_guards.servers.lemonade import Lemonade
from litellm_guards.servers.llama_cpp import LlamaCpp
from litellm_guards.servers.llama_swap import LlamaSwap
from litellm_guards.servers.lm_studio import LmStudio
from litellm_guards.servers.mlx_lm import MlxLm
from litellm_guards.servers.ollama import Ollama, OllamaChat, OllamaGenerate
from litellm_guards.servers.sglang import Sglang
from litellm_guards.servers.tabby_api import TabbyApi
from litellm_guards.servers.tgi import Tgi
from litellm_guards.servers.vllm import Vllm

KNOWN: tuple[type[Backend], ...] = (
    LlamaCpp,
    LlamaSwap,
    Vllm,
    Sglang,
    LmStudio,
    Ollama,
    TabbyApi,
    KoboldCpp,
    Lemonade,
    Tgi,
    MlxLm,
)
BY_PREFIX: dict[str, type[Backend]] = {kind.prefix: kind for kind in (OllamaChat, OllamaGenerate)}
"""For a prefix that only one server answers."""
BY_NAME = {backend.name: backend for backend in KNOWN} | {Backend.name: Backend}
NAMES = tuple(BY_NAME)
"""What the `backend` setting takes, beside `auto`."""
