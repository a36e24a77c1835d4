"""What is remembered about nodes and pairs, and the named features that models read from it."""
