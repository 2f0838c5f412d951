"""One module for each part of the console. A page is a coroutine from a `Visit` to a response."""
