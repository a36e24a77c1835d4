"""Which of a target's two classes its risk is the probability of."""

from collections.abc import Sequence

_HARMLESS = {
    *("0", "false", "no", "n", "negative"),
    *(
        "genuine",
        "legit",
        "legitimate",
        "licit",
        "benign",
        "normal",
        "ok",
        "good",
        "clean",
        "safe",
        "healthy",
    ),
}


def harmless_class(classes: Sequence[str]) -> str | None:
    """The one that is named as such: genuine, 0 or "not fraud"."""
    named = [each for each in classes if each.lower() in _HARMLESS or each.lower().startswith("not ")]
    return named[0] if len(named) == 1 else None
