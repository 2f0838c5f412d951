"""The MCP server, over stdio and Streamable HTTP, on revisions 2026-07-28 and 2025-11-25.

Over HTTP it keeps nothing in memory between requests. A task is a run, a stream's events are that run's entries, and a
session is in the database, so all three outlive the process. A tool that is not listed for a caller cannot be called
by them.
"""
