"""One measurement beside its baseline from the same run."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Figure:
    name: str
    value: float
    baseline: float
    most_ratio: float | None = None
    most: float | None = None

    @property
    def ratio(self) -> float | None:
        return self.value / self.baseline if self.baseline and self.most is None else None

    @property
    def target(self) -> str:
        if self.most is not None:
            return f"{self.most:g} at most"
        return "" if self.most_ratio is None else f"ratio {self.most_ratio:g} at most"

    @property
    def is_missed(self) -> bool:
        if self.most is not None:
            return self.value > self.most
        return self.most_ratio is not None and self.value > self.most_ratio * self.baseline
