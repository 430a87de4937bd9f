"""Each coding agent's set-up for one model of a proxy. A new agent is a subclass of `Agent`, listed in `AGENTS`.

Every set-up keeps to these rules:

- It changes none of the user's own files. It is variables, arguments, and files under a name of ours.
- Prompts go to the proxy alone, with the proxy's key alone, whatever the user's shell and settings say.
- It loosens nothing: the user's deny rules hold, and the local model never approves its own commands unasked.
- It turns off the side requests that the agent can do without, such as titles. On a server with one slot, they make
  the user's turn wait, and push its prompt out of the cache.
"""

from litellm_guards.cli.agents.base import Agent, Client, Other, ProxyModel
from litellm_guards.cli.agents.claude_code import ClaudeCode
from litellm_guards.cli.agents.codex import Codex
from litellm_guards.cli.agents.opencode import Opencode
from litellm_guards.cli.agents.pi import Pi

__all__ = ["AGENTS", "CLIENTS", "Agent", "ProxyModel"]

AGENTS: dict[str, Agent] = {"claude-code": ClaudeCode(), "opencode": Opencode(), "codex": Codex(), "pi": Pi()}
CLIENTS: dict[str, Client] = {**AGENTS, "other": Other()}
