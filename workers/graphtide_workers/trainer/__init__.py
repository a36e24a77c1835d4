"""Learning from the stream, in a process of its own."""
