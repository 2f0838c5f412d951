"""Tools from the MCP servers in .mcp.json.

A server starts only when its tools are asked for. A call is sent once: nothing here, or in the SDK beneath, sends it
again, except to carry it on when the server has asked for input.
No message quotes a server's entry. Only `config` and `servers` may be imported without the SDK.
"""
