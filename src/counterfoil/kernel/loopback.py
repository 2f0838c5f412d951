"""The host names of this machine, and the rule that requests to them bypass any proxy."""

LOOPBACK = ("localhost", "127.0.0.1", "::1")


def may_use_proxy(host: str) -> bool:
    """Whether the environment's proxy applies to `host`. A proxy would take a loopback address for its own."""
    return host not in LOOPBACK
