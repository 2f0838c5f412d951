"""The operations on runs, approvals and calls."""
