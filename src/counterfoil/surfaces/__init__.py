"""The ways in: the command line, HTTP, MCP, A2A and the console. Each translates a request, and decides nothing."""
