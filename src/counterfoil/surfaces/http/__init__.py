"""The HTTP API: `POST /v1/NOUN/VERB` for each operation, a run's events, and the OpenAPI document of both.

Routes and the document come from the registry. A local-only operation has neither a route nor a mention.
"""
