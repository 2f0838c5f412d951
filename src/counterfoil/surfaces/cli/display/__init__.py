"""Results as a person reads them: what happened, and what to do next.

The operation `noun.verb` is shown by `on_verb(screen, result)` in `noun.py`.
"""
