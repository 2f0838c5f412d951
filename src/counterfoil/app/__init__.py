"""The registry of operations, dispatch, the Python client, and the bootstrap that builds the services.

Every surface reaches a handler through `dispatch`, so validation and authorisation are written once.
"""
