"""KoboldCpp. It has no overflow error: it drops the start of a prompt until the request's limit fits beside it."""

from litellm_guards.rules.traits import Traits
from litellm_guards.servers.generic import Backend


class KoboldCpp(Backend):
    name = "kobold_cpp"
    owner = "koboldcpp"
    window_at = ("/api/extra/true_max_context_length", "value")
    traits = Traits(needs_limit=True, truncates=True)
