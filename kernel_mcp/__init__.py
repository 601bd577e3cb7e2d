"""The referee's public face: commands, the MCP server, sessions and evidence."""

__version__ = "0.2.0"
