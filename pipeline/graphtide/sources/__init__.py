"""Records in their producers' own shapes become events, by the mapping that files use."""
