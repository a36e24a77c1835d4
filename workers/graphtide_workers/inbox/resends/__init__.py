"""Drops what a producer sent again, and nothing else."""

from graphtide_workers.inbox.resends.marks import Marks
from graphtide_workers.inbox.resends.resends import Resends

__all__ = ["Marks", "Resends"]
