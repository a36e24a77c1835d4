"""A pipeline as a whole: joining it, its progress, and making its next generation."""
