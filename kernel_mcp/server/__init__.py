"""The MCP face of sessions: tools, resources and a prompt."""
