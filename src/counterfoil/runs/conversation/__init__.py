"""What the model is shown of a conversation that is too long, partly erased or partly closed to its user.

A request carries the run's whole history. Whatever must not or cannot be sent is first taken out of that history by a
`history.rewritten` entry, so the record holds every cut and each request rebuilds.

Nothing is taken out unsaid. A stand-in marks each part that was replaced, and one note says which messages are gone and
lists every write that the rest does not show. A write that repeats one of those is not sent.
"""
