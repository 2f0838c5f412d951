"""Binds each operation to its handler, with one module for each package that declares operations.

Every operation is bound exactly once. Importing a module here imports its contracts, and no handler.
"""
