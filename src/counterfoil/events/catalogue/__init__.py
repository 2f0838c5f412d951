"""What an organiser publishes: a catalogue of events and a directory of tools, each one validated snapshot file.

A lookup reads the snapshot and the clock, and nothing else: no database, no model, no network, no caller. Every result
says which snapshot it came from and whether that is stale, and every record cites a source. Only a local import
replaces a snapshot, whole or not at all. A project with no snapshot gets an invented example, marked as one.

To cite the catalogue from elsewhere, take `shelf` from the wiring and call `shelf.citable()`.
"""
