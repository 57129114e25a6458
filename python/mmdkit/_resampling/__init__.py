"""Null distributions and p-values, shared by the two-sample and independence tests."""
