"""MMD: estimators, tests and intervals."""
