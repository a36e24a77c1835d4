"""A worker's HTTP side: probes, metrics and the read-only dashboard."""
