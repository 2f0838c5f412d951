"""One module for each part of the console. A page is a coroutine from a `PageRequest` to a response."""
