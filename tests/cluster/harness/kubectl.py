"""kubectl, bound to one namespace."""

import json
import secrets
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from . import node
from .waiting import PATIENCE, eventually

type Manifest = dict[str, Any]

ENVIRONMENT = "callward.dev/environment"
POD_SECURITY = "pod-security.kubernetes.io/enforce"
PROGRAMS = Path(__file__).parents[1] / "programs"


def manifest(kind: str, name: str, api_version: str = "v1", **fields: object) -> Manifest:
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, **fields}


@dataclass(frozen=True)
class Namespace:
    name: str

    @classmethod
    def make(cls, prefix: str, labels: dict[str, str]) -> "Namespace":
        """A new namespace with a unique name, ready for pods that mount the test programs."""
        namespace = cls(f"{prefix}-{secrets.token_hex(3)}")
        metadata = {"name": namespace.name, "labels": labels}
        programs = {path.name: path.read_text() for path in PROGRAMS.iterdir() if path.is_file()}
        namespace.apply(
            manifest("Namespace", namespace.name, metadata=metadata),
            manifest("ConfigMap", "programs", data=programs),
        )
        eventually(
            lambda: namespace.attempt("get", "serviceaccount/default").returncode == 0,
            "the default service account",
        )
        return namespace

    def command(self, *arguments: str) -> list[str]:
        return ["kubectl", "--namespace", self.name, *arguments]

    def kubectl(self, *arguments: str, stdin: str = "") -> str:
        return node.run(*self.command(*arguments), stdin=stdin)

    def attempt(self, *arguments: str, stdin: str = "") -> node.Result:
        return node.attempt(*self.command(*arguments), stdin=stdin)

    def get(self, *arguments: str) -> Manifest:
        found: Manifest = json.loads(self.kubectl("get", "--output=json", *arguments))
        return found

    def apply(self, *manifests: Manifest) -> None:
        self.kubectl("apply", "--filename=-", stdin="\n".join(map(json.dumps, manifests)))

    def wait(self, target: str, condition: str) -> None:
        self.kubectl("wait", target, f"--for={condition}", f"--timeout={PATIENCE}s")

    def await_right(self, user: str, *request: str) -> None:
        """The API server learns of a new role binding a little late."""
        eventually(
            lambda: self.attempt("auth", "can-i", *request, f"--as={user}").returncode == 0,
            f"the rights of {user}",
        )

    def dry_run(self, wanted: Manifest) -> node.Result:
        """Takes an object through admission without storing it."""
        return self.attempt(
            "apply", "--dry-run=server", "--output=json", "--filename=-", stdin=json.dumps(wanted)
        )

    def admitted(self, wanted: Manifest) -> Manifest:
        """The object as admission would store it."""
        result = self.dry_run(wanted)
        assert result.returncode == 0, result.stderr
        stored: Manifest = json.loads(result.stdout)
        return stored

    def refusal(self, wanted: Manifest) -> str:
        """Why admission refuses the object."""
        result = self.dry_run(wanted)
        assert result.returncode != 0, f"admitted: {result.stdout}"
        return result.stderr

    def delete(self) -> None:
        self.kubectl("delete", "namespace", self.name, "--wait=false", "--ignore-not-found")
