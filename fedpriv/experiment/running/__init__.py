"""Playing runs that are set up: rounds, checkpoints, scores and workers."""
