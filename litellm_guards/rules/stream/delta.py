"""A piece of a reply, as the rules see it."""

from dataclasses import dataclass, field

from litellm_guards.rules import Json


@dataclass(slots=True)
class Call:
    """A tool call, or a fragment of one."""

    name: str = ""
    arguments: str = ""
    index: int | None = None
    id: str | None = None
    extras: Json = field(default_factory=dict)
    """Its other fields, such as `type`."""
    frame: "Frame | None" = field(default=None, compare=False, repr=False)
    """Of a whole call: what came with its fragments."""


@dataclass(slots=True)
class Frame:
    """All that came with a delta and is not its text or its calls. It goes on to the client, and no rule reads it."""

    envelope: Json
    """The rest of the chunk, such as `id` and `model`."""
    choice: Json = field(default_factory=dict)
    """The rest of its choice, such as `logprobs`."""
    fields: Json = field(default_factory=dict)
    """The rest of its `delta`, such as `role`."""
    thought_fields: tuple[str, ...] = ("reasoning_content",)
    """What this server calls a thought."""
    is_notice: bool = False
    """Whether the text is the server's own, such as news of a model that is loading."""


@dataclass(slots=True)
class Delta:
    thought: str = ""
    content: str = ""
    """The answer, or a thought that the server left inline."""
    calls: tuple[Call, ...] = ()
    tokens: int = 1
    is_counted: bool = True
    """False where `tokens` is our estimate."""
    has_other_output: bool = False
    """Whether the frame holds something that the model wrote, such as a refusal or audio."""
    is_last: bool = False
    """Whether the server has finished, so that it is too late to cut."""
    frame: Frame | None = field(default=None, compare=False, repr=False)
    """None for a delta of our own making."""
