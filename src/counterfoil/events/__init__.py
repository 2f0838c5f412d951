"""An extension for conference organisers: a catalogue of events, a directory of tools, proposals and a public site."""
