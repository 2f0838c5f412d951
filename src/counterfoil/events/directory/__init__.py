"""The public directory of tools: a snapshot apart from the catalogue, with its own sources, version and freshness.

An id finds the record that has it. Failing that, it finds the record that was merged from it, and of several such the
one that the others were derived from.
"""
