"""Shows the guarantees by breaking things: `demo` on an example project, and `drill` on the user's own.

Both kill real processes, both work on a scratch store, and both report what an outside witness counted rather than
what the journal claims.
"""
