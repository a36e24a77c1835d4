"""The state behind the anomaly score."""

from typing import NamedTuple

import numpy as np

from graphtide.alerts.reference import BINS, TALLIES
from graphtide.state.state import EVENT_COLUMN
from graphtide.tables.columns import Column

# An entity's events are counted over each window, with older ones fading, and over all time.
WINDOW_SECONDS = (120.0, 3600.0, 86_400.0, 864_000.0)
SPANS = (*(f"{seconds:.0f}s" for seconds in WINDOW_SECONDS), "total")
ALL_TIME = SPANS.index("total")
SIDES = ("anchor", "other")
# Each event counts once; then by how new its counterpart is; then by that times how odd its attributes are.
COUNTS = ("events", "novel", "odd")
EVENTS, NOVEL, ODD = range(len(COUNTS))

# The evidence about each participant.
EVIDENCE = (
    "likelihood",  # by the event model: of the anchor acting now, or of this partner
    "attributes",  # by the event model; the anchor carries it
    "novelty",  # how few events the anchor has had, or this partner with one of the others
    "role",  # how seldom this partner has had this role, of those after the anchor
    "burst",  # its events against its usual number, allowing for a bursty stream
    "volume",  # the same as if events came independently, which a long flood raises. For the anchor
    "fan_out",  # as `burst`, for new counterparts
    "odd_fan_out",  # as `burst`, for new counterparts with odd attributes
)
LIKELIHOOD, ATTRIBUTES, NOVELTY, ROLE, BURST, VOLUME, FAN_OUT, ODD_FAN_OUT = range(len(EVIDENCE))
KINDS_OF_EVIDENCE = len(EVIDENCE)

# The references' rows: the score without verdicts, the score with them, then each role's evidence.
SCORES = ("plain", "judged")
PLAIN, JUDGED = range(len(SCORES))
TAILS = (0.01, 0.001)  # the shares of high scores that each entity has a bucket for
FIRST_ROLE_ROW = len(SCORES)
ROLES = 16  # later ones share the last two
_ROWS = FIRST_ROLE_ROW + ROLES * KINDS_OF_EVIDENCE

# What verdicts learn from: an event's profile, in bytes.
PARTIES = 4  # the anchor, and one participant from each of three other roles
PARTY_BYTES = len(COUNTS) * len(SPANS) + 1  # its counts, and its rarest pair's
ATTRIBUTE_BYTES = 32  # attribute columns share them by hash
PROFILE = PARTIES * PARTY_BYTES + ATTRIBUTE_BYTES
MOST_EXAMPLES = 128  # of each verdict, in one fit
MOST_LEANINGS = 2 * MOST_EXAMPLES * PARTIES

COMPANY = 16
RINGS = ("recent_events", "recent_alerts")
PREFIX = "alerts."

# The columns without the prefix travel in the graph's summaries.
NODE_COLUMNS = (
    Column("alert_time", "int64", merge="copy", is_time=True),
    Column("alert_events", "float64", (SIDES, SPANS), merge="copy"),  # float32 stops counting on a hub
    Column("alert_baseline", "float64", merge="copy"),  # its events as an anchor, less its floods
    Column("alert_novelty", "float32", (SIDES, COUNTS[NOVEL:], SPANS), merge="copy"),
    Column("alert_role", "uint32", merge="copy"),  # the hash of the first role that it had after an anchor
    Column("alert_other_roles", "float32", merge="copy"),  # its events in any further such role
    Column("alerts.level", "float32", (SCORES, len(TAILS))),
    Column("alerts.drained", "int64", (SCORES,), is_time=True),
)
# The graph has the anchor's pairs. For the other pairs of roles, each node lists its latest company.
COMPANY_COLUMNS = (
    Column("alerts.company", "int32", (COMPANY,), refers_to="nodes"),
    Column("alerts.meetings", "uint8", (COMPANY,)),
)
FIT_NOTES = ("in_force", "is_stale", "credit", "events")
IN_FORCE, IS_STALE, CREDIT, FITTED_AT_EVENT = range(len(FIT_NOTES))
LINE = (
    "at_benign",  # the intercept that gives the mean benign example log odds of 0
    "prior_weight",
    "mean",  # of the log odds over recent events
    "spread",
)
_STREAM_COLUMNS = (
    Column("alerts.began", "int64", is_time=True),
    Column("alerts.traffic", "float64", (SPANS,)),  # all anchors' events, less their floods
    Column("alerts.counted", "int64", is_time=True),  # when those were last faded
    Column("alerts.roles", "int64", (ROLES,)),
    Column("alerts.mass", "float32", (_ROWS, BINS)),
    Column("alerts.rarity", "float32", (_ROWS, BINS)),
    Column("alerts.tallies", "float64", (_ROWS, TALLIES)),
    Column("alerts.cursors", "int64", (RINGS,)),
    Column("alerts.fit", "float64", (FIT_NOTES,)),
    Column("alerts.fitted", "int64", is_time=True),
    Column("alerts.weights", "float32", (PROFILE,)),
    Column("alerts.line", "float64", (LINE,)),
    Column("alerts.leaning_entities", "uint32", (MOST_LEANINGS,)),
    Column("alerts.leanings", "float32", (MOST_LEANINGS,)),
)
KEPT_COLUMNS = (
    EVENT_COLUMN,
    Column("parties", "uint32", (PARTIES,)),  # their names' digests, or 0
    Column("about", "uint32"),
    Column("profile", "uint8", (PROFILE,)),
    Column("prior", "float32"),  # log(1 + its rarity without verdicts)
)
VERDICT_COLUMNS = (
    *KEPT_COLUMNS,
    Column("verdict", "int8"),  # 1 for an attack, -1 for benign, 0 for none
    Column("order", "int64"),  # later verdicts have higher numbers
    Column("has_evidence", "bool"),
)


def stream_columns(attributes: tuple[str, ...]) -> tuple[Column, ...]:
    return (*_STREAM_COLUMNS, Column("alerts.frequencies", "float64", (("events", "share"), attributes)))


class Kept(NamedTuple):
    """A table with KEPT_COLUMNS."""

    event: np.ndarray
    parties: np.ndarray
    about: np.ndarray
    profile: np.ndarray
    prior: np.ndarray
    unsaved: np.ndarray
