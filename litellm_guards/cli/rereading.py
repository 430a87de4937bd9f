"""What a model's past turns say about prompts that its server read twice."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from litellm_guards.core import Json
from litellm_guards.telemetry.record import Record


@dataclass
class Rereading:
    """Of the turns whose server said how much it had cached."""

    turns: int = 0
    prompt_tokens: int = 0
    cached_tokens: int = 0
    seconds: float = 0
    misses: Counter[str] = field(default_factory=Counter)
    lost_tokens: Counter[str] = field(default_factory=Counter)
    lost_seconds: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))

    def add(self, turn: Record) -> None:
        prompt = turn.prompt_tokens or 0
        read = max(prompt - (turn.cached_tokens or 0), 0)
        self.turns += 1
        self.prompt_tokens += prompt
        self.cached_tokens += prompt - read
        self.seconds += turn.seconds
        if not (turn.cache_miss and read):
            return
        reread = min(turn.reread_tokens or read, read)
        # After a retry, the wait for the first token began before this attempt did.
        wait = min(turn.first_token_seconds or 0, turn.seconds)
        self.misses[turn.cache_miss] += 1
        self.lost_tokens[turn.cache_miss] += reread
        self.lost_seconds[turn.cache_miss] += wait * reread / read

    def as_json(self) -> Json:
        return {
            "turns": self.turns,
            "cached_share": self.cached_tokens / self.prompt_tokens,
            "token_share": self.lost_tokens.total() / self.prompt_tokens,
            "time_share": sum(self.lost_seconds.values()) / (self.seconds or 1),
            "causes": [
                {
                    "cache_miss": miss,
                    "turns": self.misses[miss],
                    "tokens": tokens,
                    "seconds": round(self.lost_seconds[miss], 1),
                }
                for miss, tokens in self.lost_tokens.most_common()
            ],
        }
