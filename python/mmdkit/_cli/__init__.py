"""The `mmdkit` command."""
