"""Threads, child processes, logs and what they report of themselves."""
