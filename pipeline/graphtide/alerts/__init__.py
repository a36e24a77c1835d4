"""The anomaly score: evidence, its calibration on the running stream, verdicts and reasons."""
