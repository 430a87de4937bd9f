import inspect

from litellm_guards.servers import Backend
from litellm_guards.servers.llama_cpp import LlamaCpp
from litellm_guards.servers.llama_swap import LlamaSwap
from litellm_guards.servers.sglang import Sglang
from litellm_guards.servers.vllm import Vllm


def test_it_passes_on_each_method_that_a_server_behind_it_has_its_own_way_for():
    """Or a new method of `Backend` would do nothing for a server behind llama-swap."""
    methods = [name for name, _ in inspect.getmembers(Backend, inspect.isfunction)]
    overridden = set()
    for kind in LlamaCpp, Vllm, Sglang:
        overridden |= set(methods) & set(vars(kind))
    assert "count" in overridden
    assert overridden <= set(vars(LlamaSwap))
