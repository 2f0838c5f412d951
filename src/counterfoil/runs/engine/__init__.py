"""Executes a run: decide the next steps, commit that, and only then act."""
