"""Transactions on SQLite and PostgreSQL, and the one history of migrations that serves both.

Only `sqlite*.py` and `postgres.py` know a dialect. A commit is on disk before it returns. A connection
never goes back to the pool inside a transaction. A database that this release does not know is refused before anything
is written to it.
"""
