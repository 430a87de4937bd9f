"""The markers that each family of models writes around a thought."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Family:
    """Models that mark their thoughts alike. A new family is one entry in `FAMILIES`."""

    name: str
    opens: str
    closes: str
    gap: str = ""
    """What its models write between the close and the answer."""
    padding: str = ""
    """What its templates put between each marker and the thought."""
    prompt_ends: tuple[str, ...] = ()
    """How its prompts end when they leave the opening to the model. Empty where that would not tell it from others."""
    answer_header: str = ""
    """What comes before an answer, and rules out a call."""

    def closed(self, thought: str, *, is_open: bool) -> str:
        """The thought as the model would have finished it. `is_open` is whether the prompt has opened it."""
        rest = thought.strip() + self.padding + self.closes + self.gap
        if is_open:
            return rest
        return self.opens + self.padding + rest


THINK_TAGS = Family("Qwen, DeepSeek, GLM, SmolLM3, Nemotron", "<think>", "</think>", gap="\n\n", padding="\n")
FAMILIES = (
    THINK_TAGS,
    Family(
        "gpt-oss",
        "<|channel|>analysis<|message|>",
        "<|end|>",
        prompt_ends=("<|start|>assistant",),
        answer_header="<|start|>assistant<|channel|>final<|message|>",
    ),
    Family(
        "Gemma 4",
        "<|channel>thought",
        "<channel|>",
        padding="\n",
        prompt_ends=("<|turn>model", "<tool_response|>", "<turn|>", "<channel|>"),
    ),
    Family("Ministral", "[THINK]", "[/THINK]", prompt_ends=("[/INST]", "[/TOOL_RESULTS]")),
    Family("Seed-OSS", "<seed:think>", "</seed:think>", prompt_ends=("<seed:bos>assistant",)),
)


def family_of(prompt: str) -> Family | None:
    """The family that the end of a rendered prompt shows, if it shows one."""
    end = prompt.rstrip()
    for family in FAMILIES:
        if end.endswith((family.opens, *family.prompt_ends)):
            return family
    return None


def opened_by(prompt: str) -> Family | None:
    """The family whose marker ends a rendered prompt, so that the model starts inside a thought."""
    end = prompt.rstrip()
    for family in FAMILIES:
        if end.endswith(family.opens):
            return family
    return None


def opening_of(prompt: str) -> str:
    """That marker and the blanks after it. Empty where the prompt opens no thought."""
    family = opened_by(prompt)
    if family is None:
        return ""
    return prompt[prompt.rindex(family.opens) :]


def has_close(text: str) -> bool:
    return any(family.closes in text for family in FAMILIES)


def has_bare_close(text: str) -> bool:
    """Whether it closes a thought that it has not opened."""
    return any(family.closes in text and family.opens not in text for family in FAMILIES)
