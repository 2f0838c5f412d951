"""Human-readable output for each command: what happened, and what to do next.

The operation `noun.verb` is shown by `on_verb(terminal, result)` in `noun.py`.
"""
