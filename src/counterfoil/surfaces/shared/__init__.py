"""What the network surfaces share: the async dispatcher, rate limits, run following and responses.

A surface translates, and decides nothing. It is a function that returns a `Surface`, listed in `server/app.py`,
and reaches the project only through `AsyncDispatcher.call`, with the credential that the middleware found.
"""
