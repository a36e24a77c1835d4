"""A shard's one state: how events enter it, and how it is capped, mirrored, divided and erased."""
