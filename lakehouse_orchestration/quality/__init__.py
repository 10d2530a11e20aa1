"""Rules, constraints, expectations and the checks on whole tables."""
