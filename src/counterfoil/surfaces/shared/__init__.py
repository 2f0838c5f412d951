"""What the network surfaces share: the gate to dispatch, and how a result or an error is written.

A surface translates, and decides nothing. It is a function from a `Gate` to a `Surface`, listed in `server/app.py`,
and reaches the project only through `Gate.call`, with the credential that the guards found.
"""
