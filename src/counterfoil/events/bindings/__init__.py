"""Binds the extension's operations to their handlers: one module for each noun."""
