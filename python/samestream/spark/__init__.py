"""A replay on a Spark cluster, with the same results as on one machine."""

from ._replay import Results, replay

__all__ = ["Results", "replay"]
