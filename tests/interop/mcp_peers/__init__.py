"""One small server and one scripted client per official MCP SDK. interop/mcp_sdks.py runs them.

A server takes a JSON plan as its argument: `chain`, `key` and `endpoints` (port, transport, tls).
A client reads one job per line (url, transport, revision, folder) and answers with a line's report.
Each tool leaves a file of its own name in the job's folder, which shows what reached the server.
"""
