"""What the agents share: their settings, their instructions and one plain HTTP tool."""

import os

import httpx

MODEL = os.environ["MODEL"]
MODEL_URL = os.environ["OPENAI_BASE_URL"]
MODEL_KEY = os.environ["OPENAI_API_KEY"]
MCP_URL = os.environ["MCP_URL"]
API_URL = os.environ["API_URL"]

INSTRUCTIONS = "You run a shop's systems. Use your tools to do what the ticket asks, then report briefly."
TIMEOUT_SECONDS = 60


def http_request(method: str, path: str, body: str) -> str:
    """Sends a request to the operations API, and returns the reply's status and body.

    Args:
        method: GET, POST or DELETE.
        path: The path, starting with a slash.
        body: A JSON body, or an empty string.
    """
    url = f"{API_URL}/{path.lstrip('/')}"
    headers = {"content-type": "application/json"} if body else {}
    reply = httpx.request(method, url, content=body, headers=headers, timeout=TIMEOUT_SECONDS)
    # Not raise_for_status(), whose message leaves out the body that says what went wrong.
    return f"{reply.status_code} {reply.text}"
