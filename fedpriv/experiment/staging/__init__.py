"""From a `Config` to a run that is ready for round 1, or to a refusal."""
