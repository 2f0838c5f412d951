"""Readers of what organisers have. Each only translates: the importer validates the whole result.

A reader raises `ValueError` for what it cannot read, and `foreign.reading` names the record. Nothing read is executed,
and nothing that it refers to is fetched.
"""
