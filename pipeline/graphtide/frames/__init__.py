"""Data frames in and out: fitting, scoring, and predictions as a flat table."""
