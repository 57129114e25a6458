"""Offline change point detection. `segmentation.py` calls the steps in order."""
