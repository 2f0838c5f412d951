"""The Python client, for a project that is opened here or reached on a server."""
