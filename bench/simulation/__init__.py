"""Seeded simulations of verdicts, shared by the calibration suite and tests/calibration.

generators.py has the data, scenarios.py combines it into null and alternative hypotheses, and
trials.py runs a method on a scenario. Only mmdkit's public API is used, so any version can run.
"""
