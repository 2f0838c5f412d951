"""The names of this machine, as a URL's host gives them."""

LOOPBACK = ("localhost", "127.0.0.1", "::1")
