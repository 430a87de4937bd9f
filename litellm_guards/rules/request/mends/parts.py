"""Puts a note in the place of a part of a message that the server can't take, such as an image for a text model."""

import base64
import hashlib
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from litellm_guards.rules import Json
from litellm_guards.rules.request import history

LEFT_OUT = "({} was here. It was left out, because you can't read it.)"

# A part's `type` is one API's word for it. Its kind is what it holds.
_IMAGE = "image"
_AUDIO = "audio"
_VIDEO = "video"
_FILE = "file"
_KINDS = {
    **dict.fromkeys(("image_url", "image", "input_image"), _IMAGE),
    **dict.fromkeys(("input_audio", "audio_url", "audio"), _AUDIO),
    **dict.fromkeys(("video_url", "input_video", "video"), _VIDEO),
    **dict.fromkeys(("file", "input_file", "document"), _FILE),
}
_NOUNS = {_IMAGE: "An image", _AUDIO: "A recording", _VIDEO: "A video", _FILE: "A file"}
_KNOWN_TO_ALL_BUILDS = ("text", "image_url", "input_audio")  # of llama.cpp
_KNOWN_TO_NEW_BUILDS = ("input_video", "video_url", "tool_reference")
_PNG = b"\x89PNG"
_COMMON_FORMATS = (_PNG, b"\xff\xd8", b"GIF8", b"BM", b"P5", b"P6")
_RARE_FORMATS = (b"RIFF", b"II*\0", b"MM\0*", b"\0\0\0", b"8BPS", b"#?")  # WebP, TIFF, AVIF and HEIC, PSD, HDR

# llama.cpp, then Ollama and LM Studio
_NO_SUCH_INPUT = re.compile(
    r"(image|audio|video) input is not supported"
    r"|(?:does not (?:support|accept)|missing data required for) (image|audio|video)(?:s\b| input)",
    re.IGNORECASE,
)
# vLLM, Ollama and SGLang
_TEXT_ONLY = re.compile(r"not a multimodal model|does not support multimodal|only supports text input", re.IGNORECASE)
_TOO_MANY = re.compile(r"At most (\d{1,9}) (image|audio|video)\(s\) may be provided")  # vLLM
_NOT_IN_ROLE = re.compile(
    r"only text(?: and thinking)? chunks are supported in (\w+) message|(system) message cannot contain", re.IGNORECASE
)
_NAMED_TYPE = re.compile(r"(?:unknown|unsupported) (?:\w+ ){0,3}(?:part|block) type: \W?(\w+)", re.IGNORECASE)
_UNNAMED_TYPE = re.compile(r"unsupported content\[\]\.type|invalid message format")  # llama.cpp, Ollama
_UNREADABLE = re.compile(
    r"failed to load image|invalid ur[il] format|ur[il] must be base64|invalid (?:uri-encoded )?base64 value"
    r"|cannot identify image|image file is truncated|image: unknown format|invalid image input",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class WithoutKinds:
    """For a kind of part that the model can't take, or can take only so many of."""

    kinds: frozenset[str]
    role: str | None = None
    """The one role that can't have them, where the others can."""
    allowed: int = 0
    """How many stay. They are the first, as any other choice would cost each new one the prompt cache."""
    name = "media"

    def apply(self, body: Json) -> Json:
        seen = 0

        def is_refused(role: Any, part: Json) -> bool:
            nonlocal seen
            if _kind(part) not in self.kinds or self.role not in (None, role):
                return False
            seen += 1
            return seen > self.allowed

        return _with_notes(body, is_refused)


@dataclass(frozen=True)
class WithoutTypes:
    """For a `type` that the server doesn't know, such as MCP's `image`. It may take the same kind under another."""

    types: frozenset[str]
    name = "media"

    def apply(self, body: Json) -> Json:
        return _with_notes(body, lambda _, part: _type(part) in self.types)


@dataclass(frozen=True)
class WithoutImages:
    """For images that the server can't decode."""

    digests: frozenset[bytes]
    name = "broken_image"

    def apply(self, body: Json) -> Json:
        return _with_notes(body, lambda _, part: _kind(part) == _IMAGE and _digest(_url(part)) in self.digests)


def mends(body: Json, refusal: str) -> Iterator[WithoutKinds | WithoutTypes | WithoutImages]:
    yield from _for_refused_kind(refusal)
    yield from _for_unknown_type(body, refusal)
    yield from _for_unreadable_image(body, refusal)


def _for_refused_kind(refusal: str) -> Iterator[WithoutKinds]:
    no_such_input = _NO_SUCH_INPUT.search(refusal)
    if no_such_input:
        yield WithoutKinds(frozenset({_captured(no_such_input)}))

    if _TEXT_ONLY.search(refusal):
        yield WithoutKinds(frozenset({_IMAGE, _AUDIO, _VIDEO}))

    too_many = _TOO_MANY.search(refusal)
    if too_many:
        allowed, kind = too_many.groups()
        yield WithoutKinds(frozenset({kind}), allowed=int(allowed))

    not_in_role = _NOT_IN_ROLE.search(refusal)
    if not_in_role:
        yield WithoutKinds(frozenset(_NOUNS), role=_captured(not_in_role))


def _for_unknown_type(body: Json, refusal: str) -> Iterator[WithoutKinds | WithoutTypes]:
    named = _NAMED_TYPE.search(refusal)
    if named and named[1] != "text":
        name = named[1]
        yield WithoutTypes(frozenset({name}))
        yield WithoutKinds(frozenset({_KINDS.get(name, name)}))  # the server may have its own name for the type

    if _UNNAMED_TYPE.search(refusal):
        types = frozenset(_type(part) for part in _parts(body))
        yield WithoutTypes(types.difference(_KNOWN_TO_ALL_BUILDS, _KNOWN_TO_NEW_BUILDS))
        yield WithoutTypes(types.difference(_KNOWN_TO_ALL_BUILDS))


def _for_unreadable_image(body: Json, refusal: str) -> Iterator[WithoutImages]:
    """The refusal doesn't say which image. Those that are none at all go first, and then those of a rare format."""
    if not _UNREADABLE.search(refusal):
        return
    urls = [_url(part) for part in _parts(body) if _kind(part) == _IMAGE]
    inline = [(url, _decoded(url)) for url in urls if url.startswith("data:")]
    for formats in (_COMMON_FORMATS + _RARE_FORMATS, _COMMON_FORMATS):
        suspects = [url for url, data in inline if not _is_image(url, data, formats)]
        yield WithoutImages(frozenset(_digest(url) for url in suspects))


def _captured(match: re.Match[str]) -> str:
    """The one group that matched, of a pattern with one in each of its branches."""
    return "".join(match.groups(default="")).lower()


def _parts(body: Json) -> Iterator[Json]:
    for message in body["messages"]:
        content = message.get("content")
        if isinstance(content, list):
            yield from (part for part in content if isinstance(part, dict))


def _type(part: Json) -> str:
    return str(part.get("type"))


def _kind(part: Json) -> str:
    name = _type(part)
    return _KINDS.get(name, name)


def _url(part: Json) -> str:
    source = part.get("image_url") or part.get("file")
    if isinstance(source, dict):
        source = source.get("url") or source.get("file_data")
    return str(source)


def _digest(url: str) -> bytes:
    return hashlib.sha256(url.encode(errors="surrogatepass")).digest()


def _decoded(url: str) -> bytes:
    try:
        return base64.b64decode(url.partition(";base64,")[2] + "==")
    except ValueError:
        return b""


def _is_image(url: str, data: bytes, formats: tuple[bytes, ...]) -> bool:
    is_torn = data.startswith(_PNG) and b"IEND" not in data
    return url.startswith("data:image/") and data.startswith(formats) and not is_torn


def _with_notes(body: Json, is_refused: Callable[[Any, Json], bool]) -> Json:
    """`is_refused` gets a message's role and one of its parts."""

    def mended(message: Json) -> Json:
        content = message.get("content")
        if not isinstance(content, list):
            return message
        parts = []
        for part in content:
            if isinstance(part, dict) and is_refused(message.get("role"), part):
                part = {"type": "text", "text": _in_words(part)}
            parts.append(part)
        return message | {"content": parts}

    return history.with_messages(body, [mended(message) for message in body["messages"]])


def _in_words(part: Json) -> str:
    """The part's own text, where it has any, and otherwise a note on what was left out."""
    kind = _kind(part)
    text = part.get("text") or part.get(kind)
    if isinstance(text, str) and kind not in _NOUNS:
        return text

    url = _url(part)
    if url.startswith("data:text/"):
        data = _decoded(url)
        if data:
            return data.decode(errors="replace")
    if url.startswith("data:application/"):  # LiteLLM hands on a PDF as an image
        kind = _FILE
    return LEFT_OUT.format(_NOUNS.get(kind, "An attachment"))
