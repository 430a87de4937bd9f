"""Each figure is measured beside its baseline, in the same run."""

from rig import CACHE

RESULTS = CACHE / "results"
