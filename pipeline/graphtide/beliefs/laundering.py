"""The patterns of laundering, in transfers between entities of one type: fans, short cycles, money passed on.

Each node remembers its latest transfers in each direction, so that a hub costs no more than any other.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from graphtide.beliefs.columns import Transfers
from graphtide.beliefs.counts import put_first
from graphtide.beliefs.patterns import PATTERNS, STATISTICS
from graphtide.beliefs.rules import TRANSFERS
from graphtide.compiled.kernels import inlined, inner

_FAN, _, _ALIKE, _, _CYCLES, _, _, _PASSED_ON, _, _CHAIN, _CAME_BACK = range(len(PATTERNS))
_LATEST, _MOST, _TOTAL = range(len(STATISTICS))
_OUT, _IN = range(2)  # a pattern for the receiver follows the same for the sender
_SEARCHED = 8  # of a node's transfers, for cycles
_FEE = 0.1  # amounts that differ by about this share still look like the same money


class Transfer(NamedTuple):
    sender: int
    receiver: int
    time: int
    amount: float
    window: float  # what counts as lately, in microseconds


@inner
def note_transfer(transfers: Transfers, transfer: Transfer) -> None:
    sender = transfer.sender
    receiver = transfer.receiver
    of_sender = transfers.patterns[sender]
    of_receiver = transfers.patterns[receiver]
    for pattern in range(len(PATTERNS)):
        of_sender[pattern * len(STATISTICS) + _LATEST] = 0
        of_receiver[pattern * len(STATISTICS) + _LATEST] = 0

    likeness, chain, origin = _money_passed_on(transfers, transfer)
    cycles = _cycles_closed(transfers, transfer)
    for direction, node, other in ((_OUT, sender, receiver), (_IN, receiver, sender)):
        patterns = transfers.patterns[node]
        fan, alike = _fan(transfers, transfer, node, direction, other)
        _note(patterns, _FAN + direction, fan)
        _note(patterns, _ALIKE + direction, alike)
        _note(patterns, _PASSED_ON + direction, likeness)
        _note(patterns, _CHAIN, chain)
        _note(patterns, _CAME_BACK, chain * (origin == receiver))
        for length, count in enumerate(cycles):
            _note(patterns, _CYCLES + length, count)
        put_first(transfers.transfer_parties[node, direction], TRANSFERS - 1, other)
        put_first(transfers.transfer_times[node, direction], TRANSFERS - 1, transfer.time)
        put_first(transfers.transfer_amounts[node, direction], TRANSFERS - 1, transfer.amount)
        put_first(transfers.transfer_chains[node, direction], TRANSFERS - 1, chain)
        put_first(transfers.transfer_origins[node, direction], TRANSFERS - 1, origin)


@inner
def forget_transfers(transfers: Transfers, node: int) -> None:
    transfers.patterns[node].fill(0)
    transfers.transfer_parties[node].fill(0)


@inlined
def _note(patterns: np.ndarray, pattern: int, value: float) -> None:
    first = pattern * len(STATISTICS)
    patterns[first + _LATEST] = value
    patterns[first + _MOST] = max(patterns[first + _MOST], value)
    patterns[first + _TOTAL] += value


@inlined
def _party(transfers: Transfers, transfer: Transfer, node: int, direction: int, rank: int) -> Any:
    """The other end of one of a node's transfers, or 0 if there is none lately."""
    is_recent = transfer.time - transfers.transfer_times[node, direction, rank] <= transfer.window
    return np.int64(transfers.transfer_parties[node, direction, rank]) if is_recent else 0


@inlined
def _likeness(amount: float, other: float) -> float:
    """1 for equal amounts, falling to 0. A missing amount, which is 0, is like none."""
    larger = max(abs(amount), abs(other))
    return math.exp(-((abs(amount - other) / (_FEE * larger)) ** 2)) if amount and other else 0.0


@inner
def _fan(transfers: Transfers, transfer: Transfer, node: int, direction: int, other: int) -> tuple[Any, Any]:
    """How many parties a node has lately had in this direction, and how many others for a like amount."""
    parties = transfers.transfer_parties[node, direction]
    fan = 1.0
    alike = 0.0
    for rank in range(TRANSFERS):
        party = _party(transfers, transfer, node, direction, rank)
        is_new = party != 0 and party != other
        for later in range(rank):
            is_new &= parties[later] != party
        if is_new:
            fan += 1
            alike += _likeness(transfer.amount, transfers.transfer_amounts[node, direction, rank])
    return fan, alike


@inner
def _money_passed_on(transfers: Transfers, transfer: Transfer) -> tuple[Any, Any, Any]:
    """For the sender's receipt that is most like it: the likeness, and its chain's length and origin."""
    sender = transfer.sender
    best = 0.0
    chain = 0.0
    origin = sender
    for rank in range(TRANSFERS):
        if _party(transfers, transfer, sender, _IN, rank):
            likeness = _likeness(transfer.amount, transfers.transfer_amounts[sender, _IN, rank])
            if likeness > best:
                best = likeness
                chain = likeness * (1 + transfers.transfer_chains[sender, _IN, rank])
                origin = int(transfers.transfer_origins[sender, _IN, rank])
    return best, chain, origin if best > 0.5 else sender


@inner
def _cycles_closed(transfers: Transfers, transfer: Transfer) -> tuple[Any, Any, Any]:
    """How many recent paths of one, two and three transfers lead from the receiver back to the sender."""
    of_2 = _times_paid(transfers, transfer, transfer.receiver)
    of_3 = 0.0
    of_4 = 0.0
    for rank in range(_SEARCHED):
        second = _party(transfers, transfer, transfer.receiver, _OUT, rank)
        if not second or second == transfer.sender:
            continue
        of_3 += _times_paid(transfers, transfer, second)
        for onward in range(_SEARCHED):
            third = _party(transfers, transfer, second, _OUT, onward)
            if third and third != transfer.sender and third != transfer.receiver:
                of_4 += _times_paid(transfers, transfer, third)
    return of_2, of_3, of_4


@inlined
def _times_paid(transfers: Transfers, transfer: Transfer, payer: int) -> float:
    """How often a node has lately paid the sender."""
    count = 0
    for rank in range(TRANSFERS):
        count += _party(transfers, transfer, transfer.sender, _IN, rank) == payer
    return float(count)
