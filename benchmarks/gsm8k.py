"""Problems in GSM8K's format, and how a reply to one is marked."""

import json
import math
import re
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

_NUMBER = re.compile(r"(?<![\d.])-?\d[\d,]*(?:\.\d+)?")


@dataclass(frozen=True)
class Problem:
    question: str
    solution: Decimal


def read(path: Path) -> list[Problem]:
    problems = []
    for number, line in enumerate(path.read_text(encoding="utf-8-sig").split("\n"), start=1):
        if line.strip():
            try:
                row = json.loads(line)
                problems.append(Problem(row["question"], Decimal(row["answer"].split("####")[1].replace(",", ""))))
            except (ValueError, LookupError, TypeError, ArithmeticError):
                raise SystemExit(
                    f'{path}:{number}: expected {{"question": ..., "answer": "... #### NUMBER"}}'
                ) from None
    if len(problems) < 2:
        raise SystemExit(f"{path} needs two problems or more: one half is for tuning, and the other to report on")
    return problems


def is_right(reply: str, problem: Problem) -> bool:
    """Go by the first number in the last box or, with no box, by the last number."""
    _, boxed, rest = reply.replace("{,}", "").replace(",\\!", "").rpartition("\\boxed")
    numbers = _NUMBER.findall(rest)
    return bool(numbers) and Decimal(numbers[0 if boxed else -1].replace(",", "")) == problem.solution


def wilson(right: int, total: int, z: float = 1.96) -> tuple[float, float]:
    """The 95% confidence interval of a share."""
    middle = (right + z * z / 2) / (total + z * z)
    spread = z * math.sqrt(right * (total - right) / total + z * z / 4) / (total + z * z)
    return middle - spread, middle + spread
