"""From the input topics to the inbox: decode once, put in order, and deal out to the shards."""
