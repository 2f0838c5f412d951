"""Logs and traces. They hold no prompt, argument or result unless the project asks for that."""
