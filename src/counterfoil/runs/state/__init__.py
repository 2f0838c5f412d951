"""A run's entries, and the state that they fold to. It is pure: no SQL and no threads."""
