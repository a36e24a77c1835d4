"""The whole pipeline on one machine, from training to live predictions."""

from graphtide_workers.cli.demo.command import demo

__all__ = ["demo"]
