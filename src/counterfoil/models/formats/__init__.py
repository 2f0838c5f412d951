"""The wire formats: how each API writes a request, and how its replies are read."""
