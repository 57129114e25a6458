"""The boundary between statistics and hardware: the backend protocol and its implementations."""
