"""An agent that calls one tool, and then exits with a code or hangs. Usage: one_call.py TOOL CODE|hang WORDS..."""

import json
import os
import sys
import time
import urllib.request
from pathlib import Path

tool, ending, *words = sys.argv[1:]
usage = {"usage": {"input_tokens": 70, "output_tokens": 7}, "cost": 0.5}
print(json.dumps({"type": "result", **usage, "saw": [list(map(str, Path().iterdir())), words]}), flush=True)
version = "2026-07-28"
meta = {"io.modelcontextprotocol/protocolVersion": version, "io.modelcontextprotocol/clientCapabilities": {}}
body = {
    "jsonrpc": "2.0",
    "id": 1,
    "method": "tools/call",
    "params": {"name": tool, "arguments": {}, "_meta": meta},
}
headers = {
    "authorization": f"Bearer {os.environ['KERNEL_MCP_TOKEN']}",
    "content-type": "application/json",
    "accept": "application/json, text/event-stream",
    "mcp-protocol-version": version,
    "mcp-method": "tools/call",
    "mcp-name": tool,
}
request = urllib.request.Request(os.environ["KERNEL_MCP_URL"], json.dumps(body).encode(), headers)
urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request).read()
time.sleep(60) if ending == "hang" else sys.exit(int(ending))
