"""Which deployments of a group to offer LiteLLM for one prompt.

It is offered those with room. Where none has room it is offered the widest, whose refusal tells the client the most
that it can send. LiteLLM goes on to narrow the offer by tags and by order, so deployments that it may tell apart there
are in different subgroups, and no subgroup is ever left empty.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Candidate:
    """One deployment of a group, as `WindowFilter` offers it to these rules."""

    id: str
    window: int | None
    """None where we don't know it, so that it may be the widest."""
    subgroup: Hashable = None

    @property
    def width(self) -> float:
        return self.window or math.inf


def mixed_subgroups(candidates: Iterable[Candidate]) -> list[list[Candidate]]:
    """The subgroups whose windows differ. The others leave nothing to choose."""
    subgroups = defaultdict(list)
    for candidate in candidates:
        subgroups[candidate.subgroup].append(candidate)
    return [subgroup for subgroup in subgroups.values() if _has_mixed_windows(subgroup)]


def _has_mixed_windows(subgroup: list[Candidate]) -> bool:
    return len({candidate.window for candidate in subgroup}) > 1


def split_by_width(subgroup: Sequence[Candidate]) -> tuple[list[Candidate], list[Candidate]]:
    """The narrower ones, and the widest."""
    most = max(candidate.width for candidate in subgroup)
    narrower = [candidate for candidate in subgroup if candidate.width < most]
    widest = [candidate for candidate in subgroup if candidate.width == most]
    return narrower, widest


def deciding_tags(asked: Iterable[str], tags_of_group: Collection[str]) -> set[str]:
    """The tags by which LiteLLM may tell deployments apart for a request that has the `asked` tags."""
    deciding = set()
    picks_by_tag = False
    for word in asked:
        named = {tag for tag in tags_of_group if word.endswith(tag)}
        deciding |= named
        is_constraint = word[:1] in "!&"  # such a tag only rules deployments out
        if named and not is_constraint:
            picks_by_tag = True
    if not picks_by_tag:
        deciding.add("default")
    return deciding
