"""The command line. It translates words into an operation and a result into text, and decides nothing.

With `--json`, standard output is exactly one JSON value, whatever happens. Anything else goes to standard error.
"""
