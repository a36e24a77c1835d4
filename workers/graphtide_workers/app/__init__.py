"""The worker: a Faust app with its router and shard agents."""
