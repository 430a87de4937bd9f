"""Puts a note in the place of a part of a message that the server can't take, such as an image for a text model."""

import base64
import hashlib
import itertools
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from litellm_guards.core import Json

LEFT_OUT = "({} was here. It was left out, because you can't read it.)"

_IMAGE, _AUDIO, _VIDEO, _FILE = "image", "audio", "video", "file"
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
    kinds: frozenset[str]
    role: str | None = None
    """The one role that can't have them, where the others can."""
    allowed: int = 0
    """How many stay. They are the first, as any other choice would cost each new one the prompt cache."""
    name = "media"

    def apply(self, body: Json) -> Json:
        seen = itertools.count(1)

        def is_refused(role: Any, part: Json) -> bool:
            return _kind(part) in self.kinds and self.role in (None, role) and next(seen) > self.allowed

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
    digests: frozenset[bytes]
    name = "broken_image"

    def apply(self, body: Json) -> Json:
        return _with_notes(body, lambda _, part: _kind(part) == _IMAGE and _digest(_url(part)) in self.digests)


def mends(body: Json, refusal: str) -> Iterator[WithoutKinds | WithoutTypes | WithoutImages]:
    if match := _NO_SUCH_INPUT.search(refusal):
        yield WithoutKinds(frozenset({_captured(match)}))
    if _TEXT_ONLY.search(refusal):
        yield WithoutKinds(frozenset({_IMAGE, _AUDIO, _VIDEO}))
    if match := _TOO_MANY.search(refusal):
        yield WithoutKinds(frozenset({match[2]}), allowed=int(match[1]))
    if match := _NOT_IN_ROLE.search(refusal):
        yield WithoutKinds(frozenset(_NOUNS), role=_captured(match))
    if (match := _NAMED_TYPE.search(refusal)) and match[1] != "text":
        yield WithoutTypes(frozenset({match[1]}))
        yield WithoutKinds(frozenset({_KINDS.get(match[1], match[1])}))  # the server may have its own name for it
    if _UNNAMED_TYPE.search(refusal):
        types = frozenset(map(_type, _parts(body)))
        for known in (_KNOWN_TO_ALL_BUILDS + _KNOWN_TO_NEW_BUILDS, _KNOWN_TO_ALL_BUILDS):
            yield WithoutTypes(types.difference(known))
    if _UNREADABLE.search(refusal):  # it doesn't say which, so the least doubtful go first
        urls = (_url(part) for part in _parts(body) if _kind(part) == _IMAGE)
        inline = [(url, _decoded(url)) for url in urls if url.startswith("data:")]
        for formats in (_COMMON_FORMATS + _RARE_FORMATS, _COMMON_FORMATS):
            yield WithoutImages(frozenset(_digest(url) for url, data in inline if not _is_image(url, data, formats)))


def _captured(match: re.Match[str]) -> str:
    return next(filter(None, match.groups())).lower()


def _parts(body: Json) -> Iterator[Json]:
    for message in body["messages"]:
        if isinstance(content := message.get("content"), list):
            yield from (part for part in content if isinstance(part, dict))


def _type(part: Json) -> str:
    return str(part.get("type"))


def _kind(part: Json) -> str:
    name = _type(part)
    return _KINDS.get(name, name)


def _url(part: Json) -> str:
    source = part.get("image_url") or part.get("file")
    return str((source.get("url") or source.get("file_data")) if isinstance(source, dict) else source)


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
    def mended(message: Json) -> Json:
        if not isinstance(content := message.get("content"), list):
            return message
        parts = [
            {"type": "text", "text": _in_words(part)}
            if isinstance(part, dict) and is_refused(message.get("role"), part)
            else part
            for part in content
        ]
        return message | {"content": parts}

    messages = list(map(mended, body["messages"]))
    return body if messages == body["messages"] else body | {"messages": messages}


def _in_words(part: Json) -> str:
    """Its own text, where it has any."""
    kind, url = _kind(part), _url(part)
    if isinstance(text := part.get("text") or part.get(kind), str) and kind not in _NOUNS:
        return text
    if url.startswith("data:text/") and (data := _decoded(url)):
        return data.decode(errors="replace")
    is_document = url.startswith("data:application/")  # LiteLLM hands on a PDF as an image
    return LEFT_OUT.format(_NOUNS[_FILE] if is_document else _NOUNS.get(kind, "An attachment"))
