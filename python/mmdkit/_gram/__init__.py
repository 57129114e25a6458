"""Gram operators: their construction, centering, bandwidths, precision and special forms."""
