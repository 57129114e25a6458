"""How a call executes: its threads, its progress bar and its cluster."""
