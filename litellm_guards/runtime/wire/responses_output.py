"""The output of a reply on `/v1/responses`, in the form that SDKs insist on.

LiteLLM's translation from chat writes a thought as a reasoning item with no `summary`, and streams it with no summary
part and no `summary_index`. OpenAI's and Vercel's JavaScript SDKs refuse both.
"""

from litellm_guards.rules import Json

_THOUGHT_DELTA = "response.reasoning_summary_text.delta"
_THOUGHT_PART_ADDED = "response.reasoning_summary_part.added"
_ENDINGS = ("response.completed", "response.incomplete")


def summary_of(content: list[Json]) -> list[Json]:
    """The `summary` for a finished reasoning item that has its thought in `content` alone."""
    return [_summary_part(part["text"]) for part in content if part.get("text")]


class StreamedOutput:
    """Follows the events of one stream, for `ResponsesHeartbeats`. It adds what a thought's events lack, and knows
    the output so far, which a heartbeat has to repeat."""

    def __init__(self) -> None:
        self._items: dict[int, _Item] = {}  # by `output_index`
        self._late_thought: int | None = None  # the index of an item that we opened, until we close it

    def so_far(self) -> list[Json]:
        return [item.as_json() for item in self._items.values()]

    def follow(self, event: Json) -> list[Json]:
        """Take LiteLLM's next event, and return those that the client gets in its place."""
        if event["type"] == _THOUGHT_DELTA:
            return self._noted(self._thought_events(event))

        if event["type"] == "response.output_item.added" and event["item"].get("type") == "reasoning":
            event["item"]["summary"] = event["item"].get("summary") or []
        if event["type"] in _ENDINGS:
            for item in event["response"].get("output") or ():
                if item.get("type") == "reasoning" and item.get("summary") is None:
                    item["summary"] = summary_of(item.get("content") or [])
        return self._noted([*self._close_late_thought(), event])

    def _thought_events(self, delta: Json) -> list[Json]:
        index = delta.get("output_index", 0)
        item = self._items.get(index)
        delta.setdefault("summary_index", 0)
        if item is not None and item.is_done:
            return []  # a second thought can't reopen the item, and the last event has the text of both
        if item is not None and item.has_part:
            return [delta]

        events = []
        if item is None:  # LiteLLM opens no item for a thought that follows text
            self._late_thought = index
            opened: Json = {"id": delta.get("item_id"), "type": "reasoning", "status": "in_progress", "summary": []}
            events.append({"type": "response.output_item.added", "output_index": index, "item": opened})
        place = {"item_id": delta.get("item_id"), "output_index": index, "summary_index": 0}
        events.append({"type": _THOUGHT_PART_ADDED, **place, "part": _summary_part("")})
        return [*events, delta]

    def _close_late_thought(self) -> list[Json]:
        index = self._late_thought
        if index is None:
            return []
        self._late_thought = None
        item: Json = self._items[index].as_json() | {"status": "completed"}
        part = item["summary"][0]
        place = {"item_id": item["id"], "output_index": index, "summary_index": 0}
        return [
            {"type": "response.reasoning_summary_text.done", **place, "text": part["text"]},
            {"type": "response.reasoning_summary_part.done", **place, "part": part},
            {"type": "response.output_item.done", "output_index": index, "item": item},
        ]

    def _noted(self, events: list[Json]) -> list[Json]:
        for event in events:
            index = event.get("output_index", 0)
            if event["type"] == "response.output_item.added":
                self._items[index] = _Item(event["item"], is_done=False)
            elif event["type"] == "response.output_item.done":
                self._items[index] = _Item(event["item"], is_done=True)
            elif index in self._items:
                self._items[index].add(event)
        return events


class _Item:
    """One item of the output, and what has been streamed into it. LiteLLM gives an item one part at most."""

    def __init__(self, fields: Json, *, is_done: bool) -> None:
        self.is_done = is_done
        self._fields = fields
        self._part: Json | None = None
        self._pieces: list[str] = []

    @property
    def has_part(self) -> bool:
        return self._part is not None

    def add(self, event: Json) -> None:
        if event["type"] in ("response.content_part.added", _THOUGHT_PART_ADDED):
            self._part = event["part"]
        elif isinstance(event.get("delta"), str):
            self._pieces.append(event["delta"])

    def as_json(self) -> Json:
        if self.is_done:
            return self._fields
        text = "".join(self._pieces)
        if self._fields.get("type") == "function_call":
            return self._fields | {"arguments": text}
        if self._part is None:
            return self._fields
        parts = "summary" if self._fields.get("type") == "reasoning" else "content"
        return self._fields | {parts: [self._part | {"text": text}]}


def _summary_part(text: str) -> Json:
    return {"type": "summary_text", "text": text}
