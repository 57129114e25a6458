"""Conditional independence given numeric or mixed variables, from regression residuals."""
