"""Ollama. Its `/v1` drops the start of a long conversation without a word, so the guard speaks its `/api/chat`."""

from litellm_guards.servers.ollama.backend import Ollama, OllamaChat, OllamaGenerate
from litellm_guards.servers.ollama.observed import Observed

__all__ = ["Observed", "Ollama", "OllamaChat", "OllamaGenerate"]
