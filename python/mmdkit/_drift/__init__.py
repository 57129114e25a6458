"""Drift detectors: a fixed reference against batches or a stream of new rows."""
