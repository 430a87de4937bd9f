"""How each kind of server is given a larger context window."""

from litellm_guards.telemetry.record import Record

_HOW_TO_RAISE: dict[str | None, str] = {
    "llama_cpp": "start llama-server with -c {tokens} -np 1",
    "llama_swap": "give the model's llama-server -c {tokens} -np 1",
    "vllm": "start vLLM with --max-model-len {tokens}",
    "sglang": "start SGLang with --context-length {tokens}",
    "lm_studio": "load the model with `lms load --context-length {tokens}`",
    "kobold_cpp": "start KoboldCpp with --contextsize {tokens}",
    "ollama": "start Ollama with OLLAMA_CONTEXT_LENGTH={tokens}, or set num_ctx in the model's litellm_params",
}


def flag_for(server: str | None, tokens: int) -> str:
    return _HOW_TO_RAISE.get(server, "give its server a context window of {tokens}").format(tokens=tokens)


def shrinking(turn: Record) -> str | None:
    """Where the turn had a smaller window than its server once had: both sizes, and the way back."""
    if not (turn.window and turn.window_shrunk_from):
        return None
    sizes = f"from {turn.window_shrunk_from:,} to {turn.window:,} tokens"
    return f"shrank {sizes}; to raise it, {flag_for(turn.server, turn.window_shrunk_from)}"
