"""Real servers, models and agents for the demo, the tests and the benchmarks. Not part of the product."""

import os
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
CACHE = Path(os.environ.get("RIG_CACHE") or ROOT / ".cache")
