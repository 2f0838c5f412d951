"""One HTTP exchange with a provider. Nothing here retries, and a failure says whether the request had left."""
