"""What `doctor` finds. Its JSON is these, field for field."""

from dataclasses import dataclass, field

from litellm_guards.cli.output import Problem


@dataclass
class Finding:
    """One row of the table: what is known of one deployment."""

    model: str
    server: str | None = None
    configured_window: int | None = None
    live_window: int | None = None
    guarded: list[str] = field(default_factory=list)
    left_out: str | None = None


@dataclass
class Diagnosis:
    """The checks add to it, and `doctor` prints it."""

    models: list[Finding] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """What works as it is set up, but may surprise."""
