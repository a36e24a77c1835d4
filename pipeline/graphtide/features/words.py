"""Numbers as a reason gives them."""

_UNITS = (("days", 86_400), ("hours", 3600), ("minutes", 60), ("seconds", 1))


def rounded(number: float) -> str:
    two_digits = float(f"{number:.2g}")
    return f"{two_digits:,.0f}" if two_digits >= 10 else f"{two_digits:g}"


def duration(seconds: float) -> str:
    unit, length = next((item for item in _UNITS if seconds >= 2 * item[1]), _UNITS[-1])
    return f"{rounded(seconds / length)} {unit}"
