"""One measurement beside its baseline from the same run."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Figure:
    name: str
    value: float
    baseline: float
    most_ratio: float | None = None
    """The target, as a multiple of the baseline."""
    most: float | None = None
    """The target, as a value."""

    @property
    def ratio(self) -> float | None:
        if self.most is not None or not self.baseline:
            return None
        return self.value / self.baseline

    @property
    def target(self) -> str:
        if self.most is not None:
            return f"{self.most:g} at most"
        if self.most_ratio is not None:
            return f"ratio {self.most_ratio:g} at most"
        return ""

    @property
    def is_missed(self) -> bool:
        if self.most is not None:
            return self.value > self.most
        return self.most_ratio is not None and self.value > self.most_ratio * self.baseline
