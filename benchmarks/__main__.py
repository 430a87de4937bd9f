"""Measures the guard beside a baseline in the same run. Exits 1 where a target is missed."""

import argparse
import json
import subprocess
from collections.abc import Callable, Iterator
from dataclasses import asdict, replace

from benchmarks import (
    RESULTS,
    checking,
    false_loops,
    hard_schemas,
    latency,
    pair,
    queue,
    scaling,
    shortening,
    soak,
    stalls,
    streams,
    turn_log,
    watching,
)
from benchmarks.figure import Figure
from rig import ROOT

Benchmark = Callable[[pair.Pair], Iterator[Figure]]

BENCHMARKS: dict[str, Benchmark] = {
    "load": streams.load,
    "lone": streams.lone,
    "cut": streams.cut,
    "short": latency.short,
    "long": latency.long,
    "check": checking.check,
    "schemas": hard_schemas.schemas,
    "queue": queue.queue,
    "stalls": stalls.stalls,
    "scaling": scaling.scaling,
    "calls": scaling.calls,
    "shortening": shortening.shortening,
    "soak": soak.soak,
    "false_loops": false_loops.false_loops,
    "report": turn_log.report,
    "top": watching.top,
}
SIDE_BY_SIDE: dict[str, Benchmark] = {
    "load": streams.load_side_by_side,
    "lone": streams.lone,
    "short": latency.short,
    "long": latency.long,
    "stalls": stalls.stalls,
    "scaling": scaling.scaling_side_by_side,
    "calls": scaling.calls,
}
"""Those that give both proxies the same work, so that the baseline can be an earlier guard."""
NO_SLOWER = 1.1  # one, and the noise between two runs of the same code


def row(figure: Figure) -> str:
    ratio = "" if figure.ratio is None else f"{figure.ratio:.2f}"
    numbers = f"{round(figure.value, 3):>10g} {round(figure.baseline, 3):>10g} {ratio:>6}"
    line = f"{figure.name:64} {numbers}  {figure.target}"
    if figure.is_missed:
        line += "  MISSED"
    return line


def parsed_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=BENCHMARKS)
    parser.add_argument(
        "--against",
        metavar="COMMIT",
        help=f"take the guard of this commit as the baseline. It runs {', '.join(SIDE_BY_SIDE)}",
    )
    arguments = parser.parse_args()

    available = BENCHMARKS if arguments.against is None else SIDE_BY_SIDE
    arguments.only = arguments.only or list(available)
    for name in arguments.only:
        if name not in available:
            parser.error(f"{name} can't be run with --against. Choose from {', '.join(available)}")
    if arguments.against is not None and not is_commit(arguments.against):
        parser.error(f"--against: this repository has no commit {arguments.against!r}")
    return arguments


def is_commit(revision: str) -> bool:
    command = ["git", "rev-parse", "--verify", "--quiet", "--end-of-options", f"{revision}^{{commit}}"]
    return subprocess.run(command, cwd=ROOT, stdout=subprocess.DEVNULL).returncode == 0


def measured(name: str, proxies: pair.Pair, against: str | None) -> list[Figure]:
    """Run one benchmark, and keep its figures."""
    if against is None:
        figures = list(BENCHMARKS[name](proxies))
        path = RESULTS / f"{name}.json"
    else:
        figures = [replace(figure, most_ratio=NO_SLOWER, most=None) for figure in SIDE_BY_SIDE[name](proxies)]
        path = RESULTS / f"{name}-against.json"
    path.write_text(json.dumps([asdict(figure) for figure in figures]))
    return figures


def main() -> None:
    arguments = parsed_arguments()
    RESULTS.mkdir(parents=True, exist_ok=True)
    baseline = arguments.against or "baseline"
    print(f"{'':64} {'value':>10} {baseline:>10.10} {'ratio':>6}  target", flush=True)

    has_missed = False
    with pair.started(arguments.against) as proxies:
        for name in arguments.only:
            for figure in measured(name, proxies, arguments.against):
                print(row(figure), flush=True)
                if figure.is_missed:
                    has_missed = True
    raise SystemExit(1 if has_missed else 0)


if __name__ == "__main__":
    main()
