"""What producers and consumers use. Needs neither torch nor Faust."""
