"""A2A 1.0, over JSON-RPC and REST. An agent is a skill, its run is a task, and a thread is a context.

Tasks are read from the journal and kept nowhere else. The `tenant` of a request or a path is never read: the
credential alone says who is calling.
"""
