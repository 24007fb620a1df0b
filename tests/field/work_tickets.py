"""The pod's command: runs an agent's script once for each ticket, in one process, since imports are slow.

work_tickets.py AGENT.py TICKETS.json
"""

import io
import json
import runpy
import sys
import time
import traceback
from contextlib import redirect_stdout
from pathlib import Path

# Frameworks print too.
MARK = "worked: "


def work(agent: str, ticket: str) -> dict[str, object]:
    sys.argv = [agent, ticket]
    started, error = time.time(), ""
    with redirect_stdout(io.StringIO()) as output:
        try:
            runpy.run_path(agent, run_name="__main__")
        except Exception:
            error = traceback.format_exc()
    return {"started": started, "output": output.getvalue(), "error": error}


if __name__ == "__main__":
    agent, tickets = sys.argv[1:]
    sys.path[0] = str(Path(agent).parent)
    for ticket in json.loads(Path(tickets).read_text()):
        print(f"\n{MARK}{json.dumps(work(agent, ticket))}", flush=True)
