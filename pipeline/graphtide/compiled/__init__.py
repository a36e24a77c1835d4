"""What compiled loops share: their decorators, their cache and vector instructions."""
