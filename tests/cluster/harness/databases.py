"""Queries from the databases' own command-line clients."""

from . import node
from .pods import Pod

PORTS = {"postgres": 5432, "mariadb": 3306}


def ask_for_42(pod: Pod, database: str, host: str, seconds: int = 60) -> node.Result:
    clients = {
        "postgres": ["psql", f"host={host} user=postgres connect_timeout={seconds}", "-Atc"],
        "mariadb": ["mariadb", f"--host={host}", f"--connect-timeout={seconds}", "-Nse"],
    }
    return pod.attempt(*clients[database], "select 6 * 7")
