"""The compiled modules and their generated stubs. `_backends.cpu.extension` loads them."""
