"""How a label names an event, and an analyst's verdict on one."""

EVENT_TYPE = "event"  # the entity type of a label whose id is an event's id
VERDICT_TARGET = "graphtide.verdict"
ATTACK = "attack"
BENIGN = "benign"
