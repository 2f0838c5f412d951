"""The HTTP/1.1 client of model calls and HTTP tools: h11, on the running event loop.

It never resends a request or follows a redirect, and it knows how much of a request may have left. Nothing here blocks
the loop, and no step costs more as more requests wait. That is why it is not httpx2, whose pool looks at every
connection for each request.
"""
