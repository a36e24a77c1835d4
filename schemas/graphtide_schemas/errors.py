"""The base of every error whose message is written for the user."""


class GraphtideError(Exception):
    """Names its cause and place, so the command line prints it without a traceback."""
