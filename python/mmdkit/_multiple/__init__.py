"""Many tests or statistics at once: batches of two-sample tests, screening, and matrices."""
