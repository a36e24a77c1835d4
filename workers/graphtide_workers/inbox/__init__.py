"""A shard's log: its messages, which shards get a row, and how a reader merges them."""
