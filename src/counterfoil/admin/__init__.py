"""Operating a project: creating it, checking it, backing it up, restoring it, and drilling its agents."""
