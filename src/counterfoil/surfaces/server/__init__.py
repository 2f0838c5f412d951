"""`counterfoil serve`: the surfaces behind one set of guards, in one process with a worker.

No request reaches a surface before its host, origin, credential and size have been checked. The server keeps nothing
that matters in memory, so it can be stopped at any moment, and any number can share a store.
"""
