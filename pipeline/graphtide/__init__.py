"""Learning on live graphs."""
