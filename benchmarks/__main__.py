"""Measures the guard beside a baseline in the same run. Exits 1 where a target is missed."""

import argparse
import json
from dataclasses import asdict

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

BENCHMARKS = {
    benchmark.__name__: benchmark
    for benchmark in (
        streams.load,
        streams.lone,
        streams.cut,
        latency.short,
        latency.long,
        checking.check,
        hard_schemas.schemas,
        queue.queue,
        stalls.stalls,
        scaling.scaling,
        scaling.calls,
        shortening.shortening,
        soak.soak,
        false_loops.false_loops,
        turn_log.report,
        watching.top,
    )
}


def row(figure: Figure) -> str:
    ratio = "" if figure.ratio is None else f"{figure.ratio:.2f}"
    figures = f"{round(figure.value, 3):>10g} {round(figure.baseline, 3):>10g} {ratio:>6}"
    return f"{figure.name:64} {figures}  {figure.target}{'  MISSED' * figure.is_missed}"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=BENCHMARKS, default=list(BENCHMARKS))
    names, missed = parser.parse_args().only, False
    RESULTS.mkdir(parents=True, exist_ok=True)
    print(f"{'':64} {'value':>10} {'baseline':>10} {'ratio':>6}  target", flush=True)
    with pair.started() as proxies:
        for name in names:
            figures = list(BENCHMARKS[name](proxies))
            print(*map(row, figures), sep="\n", flush=True)
            (RESULTS / f"{name}.json").write_text(json.dumps([asdict(figure) for figure in figures]))
            missed |= any(figure.is_missed for figure in figures)
    raise SystemExit(missed)


if __name__ == "__main__":
    main()
