"""Steering for agents on the `openai` SDK: `Steered(OpenAI(...)).create(...)` in place of `chat.completions.create`."""

from litellm_guards.client.steered import AsyncSteered, Steered
from litellm_guards.client.steering import GaveUp, NeedsCompaction, SteeringError
from litellm_guards.client.turn import Turn

__all__ = ["AsyncSteered", "GaveUp", "NeedsCompaction", "Steered", "SteeringError", "Turn"]
