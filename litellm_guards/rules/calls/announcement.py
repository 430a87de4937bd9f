"""Tells whether an answer's last sentence says that the model is now going to do something that a tool could do.

A false yes costs a request and may nudge a model that had finished, so anything unclear is a no.
"""

import re

from litellm_guards.rules.calls.declared import Tools

_TAIL = 400
_SENTENCE_END = re.compile(r"(?<=[.!?:])\s+(?=[A-Z])|[。\uff01\uff1f](?=.)|\n")
_CLAUSE_START = r"(?:^|[,;:] |[\u2013\u2014] ?| - )"
_FILLERS = r"(?:(?:ok|okay|alright|good|great|now|next|first|then|so|finally|and|but)!? )*"
_PRESENT = r"let me|let's|(?:i|we)(?: now)? need to(?! see)"
_FUTURE = r"i'll|i will|i(?:'m| am)(?: now)? going to"
_BEFORE_THE_VERB = (
    r"(?: (?:now|first|also|just|then|\w+ly|go ahead and|(?:start|begin|continue) by|try to|proceed to"
    r"|(?:take|have) a(?:nother| \w+(?= look))?))*"
)
_UNDER_WAY = r"now(?= \w+ing .*(?::|\.\.\.)$)"  # as in "Now reading a.py..."
_INTENT = re.compile(
    rf"{_CLAUSE_START}{_FILLERS}(?:(?:{_PRESENT}|(?P<future>{_FUTURE})){_BEFORE_THE_VERB}|{_UNDER_WAY})"
    r" (?:double-)?(?P<verb>\w+)"
)
_INTENT_ELSEWHERE = re.compile(  # in Chinese, German, French and Spanish, where the verb is harder to find
    r"^(?:好的?|现在|接下来|首先|下面|\W)*(?:让我|我来|我先|我将)(?!知道)"
    r"|^(?:jetzt |nun )?(?:werde ich|ich werde|lass mich)\b"
    r"|^(?:maintenant,? )?je vais\b|^(?:ahora,? )?(?:voy a|déjame)\b"
)
_AT_ONCE = re.compile(r"\b(?:(?<!for )(?<!not )(?<!from )now|right away|(?:start|begin) by)\b|(?::|\.\.\.|…)$")
_ASKS_THE_USER = re.compile(
    r"\?(?!\S)|\uff1f|\b(?:please(?! wait)|approv\w+|permission|consent|confirmation|go-ahead|green light|say yes)\b"
)
_HAS_STOPPED = re.compile(
    r"\b(?:paus\w+|on hold|hold(?:ing)? off|standing by|awaiting|wait(?:ing)? (?:for|on|until|here)"
    r"|stop\w* (?:here|there)|for (?:now|today)|(?:for|pending|your) (?:a |code )?(?:review|sign-off))\b"
    r"|^(?:i(?:'ve| have)? )?stopp(?:ed|ing)\b"
)
_CONDITIONS = r"if|once|when|unless|until|whenever|after\w*|as soon as|pending|following (?:a|the)|each time"
_LATER_TIMES = (
    r"later|eventually|tomorrow|tonight|future|from now on|going forward|(?:mon|tues|wednes|thurs|fri|satur|sun)day"
    r"|(?:next|another) (?:time|day|week|month|session|turn|release)|during|at \d+(?::\d+| ?[ap]m)"
    r"|in (?:the (?:morning|evening)|(?:an?|a few|\d+) (?:minute|hour|day|week|while|bit)s?)"
    r"|später|morgen|nach(?:dem)?|sobald|plus tard|demain|après|mañana|después|más tarde"
)
_THE_USER = r"(?<!for )your?(?! mentioned| asked)"
_PUT_OFF = re.compile(rf"[?\uff1f]\W*$|\b(?:{_CONDITIONS}|{_LATER_TIMES}|{_THE_USER})\b|如果|之后|稍后|明天")
_NO_CONDITION = re.compile(r"`[^`]*`|\b(?:check|see|verify|find out|make sure) (?:if|whether|what|that)\b[^,;]*")
_OPENS_A_QUOTATION = re.compile(r'^>|["“«]')
_LIST_ITEM = re.compile(r"^[ \t]*(?:[-*]|\d+[.)]) ", re.MULTILINE)
_PLAN = re.compile(r"\bplan\b", re.IGNORECASE)
_SHELL = {"bash", "shell", "terminal", "exec", "command"}
_STEPS = tuple(
    set(words.split())
    for words in (
        "read look view open check inspect examine see review explore investigate verify confirm trace understand"
        " analyze analyse dig",
        "search find grep locate list glob look check fetch get query retrieve",
        "edit fix change update modify replace patch apply add remove delete rename rewrite implement write create"
        " make move set",
        "run execute test install build rerun re try verify reproduce commit debug clean restore",
    )
)


def announces_a_step(answer: str, tools: Tools) -> bool:
    tail = answer.rstrip()[-_TAIL:].replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")
    sentence = _SENTENCE_END.split(tail)[-1].strip("*_ ").lower()
    if _ends_a_plan(answer, tail, sentence) or _is_for_later(tail.lower(), sentence):
        return False

    intent = _INTENT.search(sentence)
    if intent is None:
        return bool(_INTENT_ELSEWHERE.match(sentence)) and sentence.endswith((":", "\uff1a"))
    if _OPENS_A_QUOTATION.search(sentence[: intent.start("verb")]):
        return False
    # "I will" alone doesn't say when.
    if intent["future"] and not _AT_ONCE.search(sentence):
        return False
    objects = set(re.findall(r"[a-z]{4,}", sentence[intent.end() :]))
    return _could_do(intent["verb"], objects, tools)


def _ends_a_plan(answer: str, tail: str, sentence: str) -> bool:
    last_line = tail.rpartition("\n")[2]
    if _LIST_ITEM.match(last_line):
        return True
    return bool(_PLAN.search(answer) and _LIST_ITEM.search(answer)) and not sentence.endswith(":")


def _is_for_later(tail: str, sentence: str) -> bool:
    """Whether the step has a condition or a later time, or the answer's end hands the turn to the user."""
    if _PUT_OFF.search(_NO_CONDITION.sub("", sentence)):
        return True
    tail = _NO_CONDITION.sub("", tail)
    return bool(_ASKS_THE_USER.search(tail) or _HAS_STOPPED.search(tail))


def _could_do(verb: str, objects: set[str], tools: Tools) -> bool:
    stem = verb.removesuffix("ing")
    verbs = {verb, stem, stem + "e", stem[:-1]}  # for "reading", "writing" and "running"
    split_at_capitals = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", " ".join(tools.names))
    in_names = set(re.findall(r"[a-z]+", split_at_capitals.lower()))
    if in_names & verbs:
        return True
    steps = [synonyms for synonyms in _STEPS if synonyms & verbs]
    if in_names & objects and (steps or verbs & {"call", "use"}):
        return True
    return any(in_names & (synonyms | _SHELL) for synonyms in steps)
