"""The names of the patterns of laundering, which `laundering` follows."""

PATTERNS = (
    "fan_out",  # how many it has lately paid
    "fan_in",
    "alike_out",  # how many others it has lately paid about the same amount
    "alike_in",
    "cycles_of_2",  # that the transfer closes
    "cycles_of_3",
    "cycles_of_4",
    "passed_on",  # it sent about what it had lately received
    "took_passed_on",
    "chain",  # how many times in a row that money has been passed on
    "came_back",  # to where its chain began
)
STATISTICS = ("latest", "most", "total")
PATTERN_FEATURES = tuple(f"{pattern}.{statistic}" for pattern in PATTERNS for statistic in STATISTICS)
