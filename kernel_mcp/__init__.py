"""The referee's public face: commands, the MCP server, sessions and evidence."""

import harness  # noqa: F401 (it keeps the names of earlier releases working)

__version__ = "0.3.0"
