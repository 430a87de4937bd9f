"""Log lines. None holds prompt or reply text, and each that is written for a request ends in its call id."""

import logging
import shlex
from collections.abc import Hashable
from contextvars import ContextVar

from cachetools import LRUCache

from litellm_guards.rules.causes import RESCUES
from litellm_guards.rules.outcome import Action
from litellm_guards.rules.request.shortening import LARGE_STEP, OLD_RESULTS
from litellm_guards.rules.request.window import Heal, Window
from litellm_guards.settings import HEADER_SETTINGS, Settings
from litellm_guards.telemetry.record import DROPPED_TOOLS, REPEATED_RESULT, Failure, Intervention, Record
from litellm_guards.text import printable

# A child of the proxy's logger shares its handler and its format. Its own level shows it at LiteLLM's default one.
logger = logging.getLogger("LiteLLM Proxy.guards")
logger.setLevel(logging.INFO)

call_id: ContextVar[str | None] = ContextVar("guards_call_id", default=None)
"""Of the request that this task works for."""
_OF_NO_TURN = {"call_id": None}  # a request may set off a probe, but what the probe finds is about the server


def _add_call_id(line: logging.LogRecord) -> bool:
    found = getattr(line, "call_id", call_id.get())
    if found:
        quoted = shlex.quote(printable(str(found)))  # a client may have chosen it
        line.msg = f"{line.getMessage()} call_id={quoted}"
        line.args = ()
    return True


logger.addFilter(_add_call_id)

_said: LRUCache[Hashable, bool] = LRUCache(maxsize=10_000)  # users choose some of the topics


def is_first(*topic: Hashable) -> bool:
    """For a line that each request would otherwise repeat."""
    was_said = _said.get(topic, False)
    _said[topic] = True
    return not was_said


def guarding(model: str, server: str, window: Window, settings: Settings, failure: str | None) -> None:
    size = f"{window.tokens} ({window.source})" if window.tokens else "unknown"
    limits = " ".join(f"{name}={getattr(settings, name)}" for name in HEADER_SETTINGS)
    verb = "observing" if settings.mode == "observe" else "guarding"
    kind = f"server={server}" if failure is None else f"no reading yet, as {failure};"
    logger.info("guards: %s %s: %s window=%s %s", verb, printable(model), kind, size, limits, extra=_OF_NO_TURN)


def left_out(model: str, reason: str) -> None:
    logger.info("guards: %s is left out: %s", printable(model), printable(reason), extra=_OF_NO_TURN)


def healed(model: str, heal: Heal) -> None:
    hint = ""
    if heal.was_configured:
        hint = "; the server overrides max_input_tokens, and context_cap is how to hold it lower"
    logger.warning("llama window: %d -> %d (%s)%s", heal.old, heal.new, printable(model), hint, extra=_OF_NO_TURN)


def about(record: Record, text: str, level: int = logging.WARNING) -> None:
    logger.log(level, "guards: %s (%s)", text, printable(record.model), extra={"call_id": record.call_id})


def attempt_ended(record: Record) -> None:
    _log_changes_to_request(record)
    for cut in record.cuts:
        _log_cut(record, cut)
    _log_failure(record)


def _deed(record: Record, did: str, would_do: str, rest: str) -> None:
    verb = f"would {would_do}" if record.observed else did
    about(record, f"{verb} {rest}")


def _log_changes_to_request(record: Record) -> None:
    if record.repaired_messages:
        what = f"{record.repaired_messages} message(s) that a cut turn left in the history"
        _deed(record, "repaired", "repair", what)
    if record.lifted_from is not None:
        why = f"the client's window is stale, and the live one is {record.window}"
        _deed(record, "lifted", "lift", f"a starved limit, {record.lifted_from} -> {record.limit or 'none'}: {why}")
    if record.overflow_tokens:
        hint = "if the client never compacts, on_overflow: trim clears its old tool results"
        _deed(record, "refused", "refuse", f"an overflow: {record.overflow_tokens} tokens > {record.window}; {hint}")
    if LARGE_STEP in record.mends:
        _deed(record, "shortened", "shorten", f"the results of a step that is too large to fit: mend={LARGE_STEP}")
    if OLD_RESULTS in record.mends:
        _deed(record, "cleared", "clear", f"old tool results, as the history is too long to fit: mend={OLD_RESULTS}")
    if DROPPED_TOOLS in record.mends:
        _deed(record, "restored", "restore", f"a request's tools, to keep the prompt cache: mend={DROPPED_TOOLS}")
    if REPEATED_RESULT in record.mends:
        _deed(record, "told", "tell", "the model that a call keeps having the same result")


def _log_cut(record: Record, cut: Intervention) -> None:
    what = f"a turn in its {cut.cut_in}: cause={cut.cause} action={cut.action}"
    if cut.limit is not None:
        what += f" limit={cut.limit} used={cut.used}"
    if cut.cause not in RESCUES:
        _deed(record, "cut", "cut", what)
    elif cut.action == Action.ANSWERED:
        _deed(record, "rescued", "rescue", what)
    elif cut.action == Action.PASSED:
        _deed(record, "gave up on", "give up on", what)
    else:
        _deed(record, "retried", "retry", what)


def _log_failure(record: Record) -> None:
    figures = f"seconds={record.seconds:.1f} output_tokens={record.output_tokens}"
    if record.error and record.error.status:
        figures += f" status={record.error.status}"
    if record.server_down:
        about(record, f"the server is down: it could not be reached, or was still loading; {figures}")
    elif record.finish_reason in (Failure.ERROR, Failure.TIMEOUT):
        about(record, f"an attempt failed: finish_reason={record.finish_reason} {figures}")
    elif record.finish_reason == Failure.DISCONNECTED:
        about(record, f"the client left before its turn ended: {figures}", logging.INFO)


def mend_learned(model: str, mend: str, *, observed: bool) -> None:
    verb = "would mend" if observed else "mended"
    logger.warning(
        "guards: %s a request that the server refused, and those like it from now on: mend=%s (%s)",
        verb,
        mend,
        printable(model),
    )


def fields_left_out(model: str, fields: set[str]) -> None:
    names = ", ".join(sorted(fields))
    logger.warning(
        "guards: the server took a request only without %s, so that is no longer added (%s)", names, printable(model)
    )


def retry_sampled(model: str) -> None:
    logger.info("guards: a retry is sampled, as at temperature 0 it would fail in the same way (%s)", printable(model))


def no_answer_with_tools(model: str) -> None:
    logger.warning(
        "guards: a request got no answer with its tools put back, so it is sent as it came (%s)", printable(model)
    )


def not_ended_in_place(model: str) -> None:
    logger.info("guards: a thought was not ended in place, so a second request follows (%s)", printable(model))


def limit_not_enforceable(model: str, why: str) -> None:
    logger.warning("guards: refused a request to keep a limit: %s (%s)", why, printable(model))


def in_place_refused(model: str) -> None:
    logger.info("guards: the server refuses to end thoughts in place, and is not asked again (%s)", printable(model))


def later_generation_failed(model: str, reason: str) -> None:
    logger.warning("guards: a turn's later generation failed, as %s (%s)", printable(reason), printable(model))
