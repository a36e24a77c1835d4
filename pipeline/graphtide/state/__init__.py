"""A shard's graph, kept in arrays. Nothing here depends on the weights of a model."""
