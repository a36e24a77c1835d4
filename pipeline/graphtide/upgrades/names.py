"""The names of the columns of formats 1 and 2, which knew them only by position. These lists never change."""


def _counters(*names: str) -> tuple[str, ...]:
    parts = ("10s", "120s", "3600s", "86400s", "864000s", "8640000s", "total", "since")
    return tuple(f"{name}.{part}" for name in names for part in parts)


_BY_TURNS = ("by_turns.2", "by_turns.8", "by_turns.32", "by_turns.128")
_NODE = {
    1: (*_counters("sent", "received", "introduced", "own"), "degree", "alive"),
    2: (*_counters("sent", "received", "introduced", "own", "attracted"), "degree", "alive"),
}
NODE_HISTORY = {
    1: (*_NODE[1], "declared"),
    2: (*_NODE[2], "declared", "turns"),
}
PAIR_HISTORY = {
    1: (*_counters("events"), "live"),
    2: (*_counters("events"), "live", "last_turn", *_BY_TURNS),
}


def features(format_: int, by_relation: bool) -> dict[str, list[str]]:
    since_2 = format_ == 2
    source = [
        *_NODE[format_],
        *_counters("stream")[:5],
        *("stream.live_nodes", "stream.live_edges", "stream.since"),
        *("day.sine", "day.cosine", "week.sine", "week.cosine"),
    ]
    sequels = [f"sequel.{of}.{side}" for of in ("latest", "earlier") for side in ("after", "before")]
    habits = [*_BY_TURNS, "turns_since", "day.forward", "day.reverse", "day.target_sent", "week.forward"]
    target = [
        *_NODE[format_],
        *_counters("forward.events", "reverse.events"),
        *(f"{hops}_hops.{how}" for hops in ("two", "three") for how in ("rare", "gentle", "steep", "close")),
        *("rank_of_target", "rank_of_source"),
        *sequels * since_2,
        *("lead.forward.reverse", "lead.reverse.forward"),
        *("lead.forward.source_sent", "lead.reverse.source_received"),
        *("lead.source_sent.reverse", "lead.reverse.target_sent"),
        *("lead.forward.target_received", "lead.forward.target_sent"),
        *habits * since_2,
        *("is_source", "is_live"),
        *_counters("pair_in_relation", "target_in_relation") * by_relation,
    ]
    return {"source": source, "target": target}
