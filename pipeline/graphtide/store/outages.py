"""Tells an outage, which is waited out, from a database error that would come again at every try."""

import sqlite3

from sqlalchemy.exc import DBAPIError, OperationalError

_SQLITE_OUTAGES = (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED, sqlite3.SQLITE_PROTOCOL)

# PostgreSQL's error codes, or their first characters.
_POSTGRESQL_OUTAGES = (
    "08",  # the connection failed
    "25006",  # the server has become a standby
    "25P03",  # this process froze in a transaction
    "40",  # a deadlock, or a conflict with another transaction
    "53200",  # the server is out of memory
    "53300",  # too many connections
    "55P03",  # a lock is held
    "57P01",  # the server shuts down
    "57P02",  # it has crashed
    "57P03",  # it is starting
    "57P05",  # it closed an idle session
)

# libpq gives no code for a connection that was turned away, only the words.
_POSTGRESQL_REFUSALS = (
    "authentication failed",
    "no password supplied",
    "pg_hba.conf",
    "does not exist",
    "not permitted to log in",
    "permission denied",
    "certificate",
    "does not support SSL",
)


def is_outage(error: DBAPIError) -> bool:
    cause = error.orig
    if isinstance(cause, sqlite3.Error):
        # The low byte of an extended result code is its primary code.
        return getattr(cause, "sqlite_errorcode", 0) & 0xFF in _SQLITE_OUTAGES
    if code := getattr(cause, "sqlstate", None):
        return code.startswith(_POSTGRESQL_OUTAGES)
    is_refusal = any(words in str(cause) for words in _POSTGRESQL_REFUSALS)
    return isinstance(error, OperationalError) and not is_refusal
