"""The evidence behind an anomaly score, as numbers and in plain words."""

import math
from typing import NamedTuple

import numpy as np

from graphtide.events import anomaly
from graphtide.events.assessment import IS_EDGE_KIND, IS_PARTNER_KIND, Assessment, Observed
from graphtide.features.attributes import Encoding
from graphtide.features.counters import ALIVE, INTRODUCED, RECEIVED, SENT
from graphtide.features.readings import FORWARD, REVERSE
from graphtide.features.words import duration, rounded
from graphtide.state.walk import PAIR_BURST, SOURCE_BURST, TARGET_BURST, Observations
from graphtide.tables.records import DECAY_SECONDS, SINCE, TOTAL

_MOST_REASONS = 3
_LEAST_SHARE = 0.4  # of the main reason's contribution
_FIRSTS = {
    PAIR_BURST: "first event from this sender to this recipient",
    SOURCE_BURST: "this sender's first event",
    TARGET_BURST: "this recipient's first event",
}
_DAY = DECAY_SECONDS.index(86_400)


class Case(NamedTuple):
    seen: Observations
    observed: Observed
    assessment: Assessment
    evidence: np.ndarray  # [events, EVIDENCE]

    @classmethod
    def of(cls, seen: Observations, observed: Observed, assessment: Assessment) -> "Case":
        partners = seen.offsets[1:] - seen.offsets[:-1]
        paired = partners.nonzero()[0]
        evidence = np.zeros((len(partners), anomaly.EVIDENCE))
        evidence[:, anomaly.FAN_OUT :] = anomaly.ABSENT
        if len(paired):
            firsts = seen.offsets[paired]
            bursts = anomaly.burst_evidence(seen.bursts)
            evidence[paired, anomaly.FIRST_BURST :] = np.maximum.reduceat(bursts, firsts)
            evidence[paired, anomaly.PARTNER] = -np.minimum.reduceat(assessment.log_targets, firsts)
            evidence[paired, anomaly.FAN_OUT : anomaly.FIRST_BURST] = _lopsidedness(observed, paired)
        of_edge = IS_EDGE_KIND[observed.kinds]
        evidence[:, anomaly.TIMING] = np.where(of_edge, evidence[:, anomaly.PARTNER], -assessment.log_rate)
        evidence[of_edge, anomaly.PARTNER] = 0
        evidence[:, anomaly.RELATION] = -assessment.log_relation
        evidence[:, anomaly.ATTRIBUTES] = assessment.mark_surprise.sum(axis=1)
        return cls(seen, observed, assessment, evidence)

    def reasons(self, event: int, contributions: np.ndarray, encoding: Encoding) -> list[str]:
        """The main pieces of one event's evidence, strongest first."""
        main = np.argsort(-contributions, kind="stable")[:_MOST_REASONS]
        main = main[contributions[main] > _LEAST_SHARE * contributions[main[0]]]
        return list(dict.fromkeys(self._reason(event, piece, encoding) for piece in main.tolist()))

    def _reason(self, event: int, piece: int, encoding: Encoding) -> str:
        strength = self.evidence[event, piece]
        if piece >= anomaly.FIRST_BURST:
            return self._burst_reason(event, piece - anomaly.FIRST_BURST)
        if piece >= anomaly.FAN_OUT:
            return self._lopsided_reason(event, piece)
        if piece == anomaly.RELATION:
            return f"an unlikely relation for this sender (1 in {rounded(np.exp(strength))})"
        if piece == anomaly.ATTRIBUTES:
            return self._attribute_reason(event, encoding)
        return self._partner_reason(event) if piece == anomaly.PARTNER else self._timing_reason(event)

    def _burst_reason(self, event: int, index: int) -> str:
        burst = anomaly.BURSTS[index]
        counters = self.seen.bursts[slice(*self.seen.offsets[event : event + 2])]
        counter = counters[
            anomaly.burst_evidence(counters)[:, index].argmax() if len(counters) > 1 else 0, burst.counter
        ]
        if counter[TOTAL] <= 1:
            return _FIRSTS[burst.counter]
        # At a steady rate since the stream began, this share of all its events would count as recent.
        spans = (self.seen.age[event] + 1) / DECAY_SECONDS[burst.scale]
        usual = counter[TOTAL] * -math.expm1(-spans) / spans
        return f"{rounded(counter[burst.scale] / usual)} times {burst.words}"

    def _lopsided_reason(self, event: int, piece: int) -> str:
        if piece == anomaly.FAN_OUT:
            made = self.observed.sources.features[event, INTRODUCED + _DAY].expm1()
            return f"this sender made about {rounded(max(float(made), 1))} first contacts in the last day"
        if piece == anomaly.ONE_SIDED:
            ratio = rounded(np.exp(self.evidence[event, piece]))
            return f"the recipient got about {ratio} times as much as it sent in the last day"
        return "the recipient has never sent to this sender"

    def _partner_reason(self, event: int) -> str:
        first, end = self.observed.offsets[event : event + 2]
        row = first + self.assessment.log_targets[first:end].argmin()
        target = np.expm1(self.observed.targets.features[row, 0].numpy())
        odds = f"(1 in {rounded(np.exp(self.evidence[event, anomaly.PARTNER]))})"
        if not target[ALIVE]:
            return f"the recipient has never been seen before {odds}"
        if not target[FORWARD + TOTAL] + target[REVERSE + TOTAL]:
            return f"first contact between these two {odds}"
        silence = duration(min(target[FORWARD + SINCE], target[REVERSE + SINCE]))
        return f"an unlikely recipient {odds}, last in contact {silence} ago"

    def _timing_reason(self, event: int) -> str:
        source = np.expm1(self.observed.sources.features[event].numpy())
        usual = f"such an event was expected once in {duration(np.exp(self.evidence[event, anomaly.TIMING]))}"
        if source[ALIVE] and source[SENT + TOTAL]:
            return f"{usual}; this sender last acted {duration(source[SENT + SINCE])} ago"
        return usual

    def _attribute_reason(self, event: int, encoding: Encoding) -> str:
        surprise = self.assessment.mark_surprise[event]
        field, span = max(encoding.spans(), key=lambda item: surprise[item[1]].sum())
        if field.sort in ("boolean", "text"):
            return f"an unlikely {field.name} (1 in {rounded(np.exp(min(surprise[span].sum(), 30)))})"
        deviations = np.sqrt(2 * surprise[span].max())
        return f"{field.name} is {rounded(deviations)} standard deviations from what was expected"


def _lopsidedness(observed: Observed, paired: np.ndarray) -> np.ndarray:
    """[paired events, 3]: the source's share of first contacts, how much more a target gets than it sends,
    and whether it has never answered. A target that never sends, such as a page, is not one-sided."""
    source = observed.sources.features.numpy()
    target = observed.targets.features.numpy()[:-1, 0]
    fan_out = source[:, INTRODUCED + _DAY] - source[:, SENT + TOTAL]
    one_sided = np.maximum(target[:, RECEIVED + _DAY] - target[:, SENT + _DAY], 0) * (
        target[:, SENT + TOTAL] > 0
    )
    of_targets = np.column_stack([one_sided, target[:, REVERSE + TOTAL] == 0])
    found = np.column_stack([fan_out[paired], np.maximum.reduceat(of_targets, observed.offsets[paired])])
    return np.where(IS_PARTNER_KIND[observed.kinds[paired], None], found, anomaly.ABSENT)
