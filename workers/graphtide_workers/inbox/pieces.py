"""A message that is larger than the inbox takes travels in pieces, between which others' messages may lie."""

from typing import Self

import numpy as np

from graphtide.store.chunks import Arrays
from graphtide_workers.inbox.messages import Message, Piece, pack, unpack


def pack_to_fit(message: Message, sender: str, limit: int) -> list[bytes]:
    """Send them in order, in one transaction."""
    whole = pack(message)
    if len(whole) <= limit:
        return [whole]
    size = limit - len(pack(Piece(sender, False, b"")))
    return [
        pack(Piece(sender, start + size >= len(whole), whole[start : start + size]))
        for start in range(0, len(whole), size)
    ]


class Pieces:
    """Each sender's unfinished message. A snapshot can fall between two pieces, so they are state."""

    def __init__(self) -> None:
        self._begun: dict[str, list[bytes]] = {}

    @property
    def is_unfinished(self) -> bool:
        return bool(self._begun)

    def whole(self, message: Message) -> Message | None:
        """The message itself, or the one that this piece completes."""
        if not isinstance(message, Piece):
            return message
        self._begun.setdefault(message.sender, []).append(message.content)
        return unpack(b"".join(self._begun.pop(message.sender))) if message.is_last else None

    def snapshot(self) -> Arrays:
        return {sender: np.frombuffer(b"".join(begun), np.uint8) for sender, begun in self._begun.items()}

    @classmethod
    def restore(cls, arrays: Arrays) -> Self:
        pieces = cls()
        pieces._begun = {sender: [array.tobytes()] for sender, array in arrays.items()}
        return pieces
