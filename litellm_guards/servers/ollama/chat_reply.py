"""Turns the lines of an `/api/chat` reply into OpenAI's chunks."""

import json
import time
import uuid
from collections.abc import AsyncIterator, Iterator

import httpx

from litellm_guards.rules import Json
from litellm_guards.rules.families import THINK_TAGS
from litellm_guards.servers.upstream import for_another_body, json_response

# It ends the stream with no last line at the 32nd equal token. The first few may not have been shown.
_REPEATS = 24


class _Translator:
    """Translates the lines of one reply, in order. `asked` is the request in OpenAI's shapes."""

    def __init__(self, asked: Json, splits_thought: bool) -> None:
        self._envelope = {
            "id": f"chatcmpl-{uuid.uuid4().hex[:12]}",
            "object": "chat.completion.chunk",
            "created": int(time.time()),
            "model": asked.get("model"),
            "system_fingerprint": "fp_ollama",
        }
        self._asked = asked
        self._stream_options = asked.get("stream_options") or {}
        self._may_open_thought = splits_thought
        self._in_thought = False
        self._calls = 0
        self._tokens = 0
        self._last_token = ""
        self._repeats = 0  # of the last token, in a row
        self._has_ended = False

    def chunks(self, line: Json) -> Iterator[Json]:
        if "error" in line:
            self._has_ended = True
            yield _error_body(line["error"], 500)
            return
        chunk = self._envelope | {"choices": [self._choice(line, "delta")]}
        if line.get("done"):
            self._has_ended = True
            yield chunk
            if self._stream_options.get("include_usage") and "eval_count" in line:
                yield self._envelope | {"choices": [], "usage": _usage(line)}
            return
        self._count(line)
        if self._stream_options.get("continuous_usage_stats"):
            chunk["usage"] = {"completion_tokens": self._tokens}
        yield chunk

    def last_chunks(self) -> Iterator[Json]:
        """For a stream that closed in good order."""
        if not self._has_ended and self._repeats >= _REPEATS:
            yield self._envelope | {"choices": [{"index": 0, "delta": {}, "finish_reason": "repetition"}]}

    def whole(self, line: Json) -> Json:
        choice = self._choice(line, "message")
        choice["finish_reason"] = choice["finish_reason"] or "length"  # it has none only after a repeated token
        return self._envelope | {"object": "chat.completion", "choices": [choice], "usage": _usage(line)}

    def _choice(self, line: Json, field: str) -> Json:
        message = _message(line)
        reason = None
        if line.get("done"):
            reason = line.get("done_reason") or "stop"
        if reason == "length" and field == "delta" and self._asked.get("tools"):
            message = {"thinking": message.get("thinking")}  # the rest is its parser's buffer: half a call

        inline_thought, text = self._split(message.get("content") or "")
        thought = (message.get("thinking") or "") + inline_thought
        fields: Json = {"role": "assistant", "content": text}
        if thought:
            fields["reasoning"] = thought
        if message.get("tool_calls"):
            fields["tool_calls"] = [self._call(call) for call in message["tool_calls"]]

        if reason == "stop" and self._calls:
            reason = "tool_calls"
        choice = {"index": 0, field: fields, "finish_reason": reason}
        if self._asked.get("logprobs") and line.get("logprobs"):
            choice["logprobs"] = {"content": line["logprobs"]}
        return choice

    def _split(self, text: str) -> tuple[str, str]:
        """The part that is an inline thought, and the part that is the answer. Only the first text can open one."""
        if self._may_open_thought and text.strip():
            self._may_open_thought = False
            if text.lstrip().startswith(THINK_TAGS.opens):
                self._in_thought = True
                text = text.partition(THINK_TAGS.opens)[2]
        if not self._in_thought:
            return "", text
        thought, closed, answer = text.partition(THINK_TAGS.closes)
        self._in_thought = not closed
        return thought, answer

    def _call(self, call: Json) -> Json:
        arguments = json.dumps(call["function"].get("arguments") or {}, ensure_ascii=False, separators=(",", ":"))
        self._calls += 1
        return {
            "index": self._calls - 1,
            "id": call.get("id") or f"call_{uuid.uuid4().hex[:8]}",
            "type": "function",
            "function": {"name": call["function"]["name"], "arguments": arguments},
        }

    def _count(self, line: Json) -> None:
        tokens = [entry.get("token", "") for entry in line.get("logprobs") or ()]
        self._tokens += max(len(tokens), 1)  # it sends a line for each token that it doesn't hold back

        token = "".join(tokens)
        if not token:
            message = _message(line)
            token = message.get("content") or message.get("thinking") or ""
        token = token.strip()
        if token != self._last_token:
            self._last_token = token
            self._repeats = 0
        self._repeats += 1


class _Events(httpx.AsyncByteStream):
    def __init__(self, response: httpx.Response, translator: _Translator) -> None:
        self._response = response
        self._translator = translator

    async def __aiter__(self) -> AsyncIterator[bytes]:
        rest = b""
        async for piece in self._response.aiter_bytes():
            *lines, rest = (rest + piece).split(b"\n")
            yield b"".join(map(self._events, lines))
        # There is no `[DONE]`, which would say that a stream that broke off is whole.
        yield self._events(rest) + b"".join(map(_event, self._translator.last_chunks()))

    def _events(self, line: bytes) -> bytes:
        if not line.strip():
            return b""
        try:
            chunks = self._translator.chunks(json.loads(line))
            return b"".join(_event(chunk) for chunk in chunks)
        except (AttributeError, LookupError, TypeError, ValueError, RecursionError):
            return _event(_error_body("the server sent a line that is not one of Ollama's", 502))

    async def aclose(self) -> None:
        await self._response.aclose()


async def translated(response: httpx.Response, asked: Json, *, splits_thought: bool) -> httpx.Response:
    """`splits_thought` moves a thought that Ollama leaves inline to its own field, as `ollama_chat/` does."""
    translator = _Translator(asked, splits_thought)
    if not (response.is_success and asked.get("stream")):
        return await _whole(response, translator)
    headers = for_another_body(response.headers)
    headers["content-type"] = "text/event-stream"
    return httpx.Response(response.status_code, headers=headers, stream=_Events(response, translator))


async def _whole(response: httpx.Response, translator: _Translator) -> httpx.Response:
    """A reply that is not streamed, or an error. What is not Ollama's own JSON stays as it came."""
    try:
        content = await response.aread()
    finally:
        await response.aclose()
    try:
        line = json.loads(content)
        body = translator.whole(line) if response.is_success else _error_body(line["error"], response.status_code)
    except (AttributeError, LookupError, TypeError, ValueError):
        return httpx.Response(response.status_code, headers=for_another_body(response.headers), content=content)
    return json_response(response.status_code, body, response.headers)


def _message(line: Json) -> Json:
    """The second form is that of /api/generate."""
    return line.get("message") or {"content": line["response"], "thinking": line.get("thinking")}


def _error_body(error: object, status: int) -> Json:
    if isinstance(error, dict):
        return {"error": error}
    kind = {400: "invalid_request_error", 404: "not_found_error"}.get(status, "api_error")
    return {"error": {"message": error, "type": kind, "code": status}}


def _usage(line: Json) -> Json:
    prompt = line.get("prompt_eval_count", 0)
    output = line.get("eval_count", 0)
    usage = {"prompt_tokens": prompt, "completion_tokens": output, "total_tokens": prompt + output}
    cached = line.get("prompt_eval_cached_count")  # only newer releases tell it
    if cached is not None:
        usage["prompt_tokens_details"] = {"cached_tokens": cached}
    return usage


def _event(chunk: Json) -> bytes:
    return b"data: " + json.dumps(chunk).encode() + b"\n\n"
