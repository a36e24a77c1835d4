"""What a column's name says about its cells."""

import re
from collections.abc import Collection


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


# The sides of an exchange between equals, whose columns hold one type of entity.
SIDES = _words(
    "from to cc bcc src dst source target dest destination orig origin resp sender recipient receiver caller "
    "callee payer payee follower followee rater ratee buyer seller debtor creditor a b 1 2"
)
LETTERS = _words("u v i j")  # as papers name the ends of an edge
ID_ENDINGS = _words("id num no nr number key ref code name")
PARTIES = _words(
    "user username customer client member person author actor employee player student patient card account "
    "acct iban wallet merchant shop store terminal vendor supplier item product movie film song page device "
    "host hostname computer server machine ip address addr email phone domain node entity subject object "
    "payment transaction order"
)
MEASURES = _words(
    "amount amt price cost total value weight count quantity qty bytes size length rating score duration "
    "elapsed latency seconds minutes ms age port sport dport year fee cents status type kind category "
    "currency label pop population nonce block gas input version agent"
)
# These describe a participant, though with a side they may be one, as from_city is.
TRAITS = _words("city town state country region zip zipcode postcode postal street bank job gender location")
COUNTERS = _words("idx index row seq sequence line")
EVENT_IDS = _words("uid uuid guid hash eventid txhash txid")
TIMES = _words("time timestamp date datetime ts at when epoch created sent reported published")
LIFE_DATES = _words("birth birthday birthdate dob born expiry expires expiration")
STEPS = _words("step tick round period minute hour day week month")


def words(column: str) -> list[str]:
    """sourceIPAddress is source, ip and address."""
    return [word.lower() for word in re.findall(r"[A-Z]+s?(?![a-z])|[A-Z]?[a-z]+|\d+", column)]


def says(vocabulary: Collection[str], column: str) -> bool:
    return any(word in vocabulary or word.removesuffix("s") in vocabulary for word in words(column))


def says_id(column: str) -> bool:
    ends = words(column)[:1] + words(column)[-1:]
    return ("id" in ends or "ids" in ends) and not says_port(column)


def says_port(column: str) -> bool:
    """As in Zeek's id.orig_p."""
    return words(column)[-1:] in (["port"], ["p"]) and len(words(column)) > 1


def says_measure(column: str) -> bool:
    is_count = words(column)[:1] in (["n"], ["num"], ["number"]) and len(words(column)) > 1
    return says(MEASURES, column) or says_port(column) or is_count or "balance" in column.lower()


def side(column: str) -> str:
    return "_".join(word for word in words(column) if says(SIDES, word))


def stem(column: str) -> str:
    """What the column holds, whichever side it is: user for source_user_id."""
    return "_".join(word for word in words(column) if not says(SIDES | ID_ENDINGS, word))
