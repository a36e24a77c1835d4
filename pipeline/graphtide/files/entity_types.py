"""Guesses which participants' columns hold the same entities."""

import re
from itertools import combinations

import polars as pl

from graphtide.files import names
from graphtide.files.table import flag
from graphtide_schemas.kinds import DEFAULT_TYPE

SHARED_IDS = 0.3  # of the smaller column's
SELF_MEETINGS = 7  # expected by chance; to see none of them has odds of 1 in 1,000


def guess_types(
    ids: dict[str, pl.Series], distinct: dict[str, pl.Series], many: set[str], notes: list[str]
) -> dict[str, str]:
    """Each role's type. `ids` are the roles' columns, `distinct` their ids, and `many` those with lists."""
    sharing = [pair for pair in combinations(ids, 2) if _share_ids(distinct[pair[0]], distinct[pair[1]])]

    def are_alike(first: str, second: str) -> bool:
        if _are_sides(first, second, list(ids)):
            return True
        is_listed = first in many or second in many
        return (first, second) in sharing and (is_listed or not _by_chance(ids[first], ids[second]))

    groups: list[list[str]] = []
    for role in ids:
        if alike := next((group for group in groups if any(are_alike(each, role) for each in group)), None):
            alike.append(role)
        else:
            groups.append([role])
    exchanges = [group for group in groups if sum(map(_is_side, group)) > 1 or _is_numbered(group)]
    types: dict[str, str] = {}
    for group in groups:
        name = re.sub(r"(?i)[_ ]ids?$", "", group[0])
        if group in exchanges:
            name = DEFAULT_TYPE if len(exchanges) == 1 else names.stem(group[0]) or DEFAULT_TYPE
        types |= dict.fromkeys(group, name)
    types = {role: types[role] for role in ids}
    notes += [_kept_apart(first, second, types) for first, second in sharing if types[first] != types[second]]
    return types


def _is_side(role: str) -> bool:
    return bool(names.side(role)) or role.lower() in names.LETTERS


def _is_numbered(group: list[str]) -> bool:
    return len(group) > 1 and any(names.side(role).isdigit() for role in group)


def _are_sides(first: str, second: str, roles: list[str]) -> bool:
    """As source_user and dest_user are, but not source_user and dest_computer."""
    if {first.lower(), second.lower()} in ({"u", "v"}, {"i", "j"}):
        return True
    if names.side(first) == names.side(second):
        return False
    if names.stem(first) == names.stem(second):
        return True
    are_the_only_sides = {role for role in roles if names.side(role)} == {first, second}
    return are_the_only_sides and not (names.stem(first) and names.stem(second))


def _share_ids(first: pl.Series, second: pl.Series) -> bool:
    return first.is_in(second.implode()).sum() > SHARED_IDS * min(len(first), len(second))


def _by_chance(first: pl.Series, second: pl.Series) -> bool:
    """Separate things are often each numbered from zero. Unlike one population, they then meet themselves."""
    shared = first.filter(first.is_in(second.drop_nulls().implode()))
    if not shared.str.contains(r"^\d+$").all():
        return False
    if (first == second).any():
        return True
    if {first.name.lower(), second.name.lower()} <= names.LETTERS:
        return False
    counts = [cells.rename("id").value_counts().cast({"count": pl.Float64}) for cells in (first, second)]
    both = counts[0].join(counts[1], on="id")
    return (both["count"] * both["count_right"]).sum() / len(first) < SELF_MEETINGS


def _kept_apart(first: str, second: str, types: dict[str, str]) -> str:
    roles = (f"{role}:{types[first]}" if role in (first, second) else role for role in types)
    return (
        f"{first} and {second} share ids and were kept apart. If they hold the same entities, "
        f"give {' '.join(flag('role', role) for role in roles)}"
    )
