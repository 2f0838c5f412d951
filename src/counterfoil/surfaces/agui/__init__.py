"""AG-UI 1.0, for front ends. A thread is a thread, and whatever a run waits for is an interrupt.

Nothing is kept here. Of the history that a client sends, only the user's last message is read: the model's comes from
the journal. An answer to an interrupt is an ordinary decision, made with the caller's own credential.
"""
