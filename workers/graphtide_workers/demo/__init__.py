"""The whole pipeline on one machine, from training to live predictions."""
