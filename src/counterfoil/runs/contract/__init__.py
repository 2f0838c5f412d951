"""The requests, results and operations of runs, approvals and calls."""
