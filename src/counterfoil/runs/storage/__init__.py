"""Reads a run from its chain, adds to it, and keeps the tables that list it in step, in the same commit."""
