"""Seeded worlds whose truth is known, for the demo, the examples and the tests."""

from graphtide.simulate.cyber import cybersecurity
from graphtide.simulate.epidemic import disease
from graphtide.simulate.rates import RATES, known_rates
from graphtide.simulate.recording import Simulation

__all__ = ["RATES", "Simulation", "cybersecurity", "disease", "known_rates"]
