"""Tools of every kind behind one interface, with their schemas, their policy and their approvals.

A tool is a `write` unless something says otherwise. Only `ToolError` means that a call certainly did not happen, and
our own code raises it only with proof. The text of any other exception from a tool is for operators alone.
The arguments that are shown, hashed and executed are one value.
"""
