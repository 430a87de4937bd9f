"""A turn's figures in sentences, for `why`: where its time went, and how many tokens it had."""

from litellm_guards.telemetry.record import Record


def time_taken(turn: Record) -> str:
    verb = "has taken" if turn.is_running else "took"
    took = f"It {verb} {_duration(turn.seconds)}"
    if turn.first_token_seconds is None:
        wrote = "has written" if turn.is_running else "wrote"
        return f"{took}, and the model {wrote} nothing."

    waiting = _duration(max(turn.seconds - turn.writing_seconds, 0))
    writing = f"{_duration(turn.writing_seconds)} writing"
    rate = turn.tokens_per_second
    if rate:
        decimals = 1 if rate < 10 else 0
        writing += f", at {figure(round(rate, decimals))} tokens a second"
    text = f"{took}: {waiting} until the first token, in the server's queue and reading the prompt, and {writing}."
    if turn.thinking_tokens and turn.output_tokens:
        text += f" Thinking was {min(turn.thinking_tokens / turn.output_tokens, 1):.0%} of what it wrote."
    return text


def tokens_used(turn: Record) -> str:
    sentences = []
    if turn.prompt_tokens and not turn.overflow_tokens:
        window = f", in a context window of {turn.window:,}" if turn.window else ""
        sentences.append(f"The prompt had {count(turn.prompt_tokens, 'token')}{window}.")
        if turn.cached_share is not None:
            sentences.append(f"The server had {percent(turn.cached_share)} of it in its cache.")
    if turn.prompt_progress is not None:
        has = "has" if turn.is_running else "had"
        sentences.append(f"The server {has} got through {percent(turn.prompt_progress)} of the prompt.")
    if turn.output_tokens:
        limit = f" of the {turn.limit:,} allowed" if turn.limit else ""
        sentences.append(f"The output had {count(turn.output_tokens, 'token')}{limit}.")
    if turn.thinking_tokens:
        budget = f" of a budget of {turn.budget:,}" if turn.budget else ""
        sentences.append(f"The thinking took {turn.thinking_tokens:,}{budget}.")
    return " ".join(sentences)


def figure(value: float | None) -> str:
    if value is None:
        return "some"
    return f"{value:,.2f}".rstrip("0").rstrip(".")


def count(number: int, thing: str) -> str:
    return f"1 {thing}" if number == 1 else f"{number:,} {thing}s"


def percent(share: float) -> str:
    """Rounded down, so that 100% means all."""
    return f"{int(round(100 * share, 6))}%"


def _duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    if minutes:
        return f"{minutes} min {rest} s"
    return f"{seconds:.2f} s" if seconds < 1 else f"{seconds:.1f} s"
