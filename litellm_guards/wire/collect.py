"""A streamed turn as the one reply that a non-streaming client asked for."""

from litellm_guards.core import Json
from litellm_guards.wire.delta import Delta, Sum
from litellm_guards.wire.ending import Ending


class Collector:
    def __init__(self, empty_content: str | None) -> None:
        self._empty_content = empty_content
        self._sum = Sum()

    def add(self, deltas: list[Delta]) -> None:
        for delta in deltas:
            if not delta.is_notice:  # a server sends its notices to streams alone
                self._sum.add(delta)

    def reply(self, ending: Ending) -> Json:
        total = self._sum.total()
        message: Json = {"role": "assistant"} | {
            key: value for key, value in total.fields.items() if value or key == "content"
        }
        message["content"] = ending.opening + (message.get("content") or "") or self._empty_content
        for call in message.get("tool_calls", ()):
            call.pop("index", None)
        if ending.report:
            message["provider_specific_fields"] = {"guards": ending.report}
        last = {key: value for key, value in ending.last.choice.items() if value is not None}
        choice = {"index": 0} | total.choice | last | {"message": message, "finish_reason": ending.finish_reason}
        return (
            total.envelope
            | ending.last.envelope
            | {"object": "chat.completion", "choices": [choice], "usage": ending.usage}
        )
