"""The large application of the benchmarks. The built-in one has the shape of Argo CD's: 59 objects and 630 KB."""

import asyncio
import os
import random
import subprocess
from pathlib import Path

import msgspec

from benchmarks.programs import MUSTER
from benchmarks.rig import Rig, require
from muster.api.builtin import CRDS, ROLES, SERVICE_ACCOUNTS
from muster.api.meta import Json
from muster.formats import yaml
from tests.support.objects import config_map, deployment

NAMESPACE = "default"
_WORDS = [random.Random(number).randbytes(4).hex() for number in range(400)]


def manifests(version: str = "1") -> list[Json]:
    """Those in the file that BENCH_APPLICATION names, if it is set. The version is in the first ConfigMap."""
    path = os.environ.get("BENCH_APPLICATION")
    found = [x for _, x in yaml.load_all(Path(path).read_bytes(), path) if x] if path else _generated()
    for manifest in found:
        if not manifest["kind"].startswith(("Cluster", CRDS.kind)):
            manifest["metadata"]["namespace"] = NAMESPACE
    first = next(manifest for manifest in found if manifest["kind"] == "ConfigMap")
    first["data"] = (first.get("data") or {}) | {"benchmark.version": version}
    return found


async def apply(rig: Rig, name: str, objects: list[Json], *flags: str) -> None:
    """With the real command."""
    text = b"\n".join(map(msgspec.json.encode, objects))
    command = [MUSTER, "apply", name, "-f", "-", f"--kubeconfig={rig.kubeconfig}", *flags]
    done = await asyncio.to_thread(subprocess.run, command, input=text, capture_output=True)
    require(done.returncode == 0, f"apply has failed: {done.stderr.decode()[-500:]}")


def _generated() -> list[Json]:
    generator = random.Random(1)

    def text(words: int) -> str:
        return " ".join(generator.choices(_WORDS, k=words))

    def definition(kind: str, groups: int) -> Json:
        fields = {
            f"group{group}": {
                "type": "object",
                "properties": {f"field{x}": {"type": "string", "description": text(3)} for x in _WORDS[:20]},
            }
            for group in range(groups)
        }
        version = {"name": "v1", "served": True, "storage": True}
        version["schema"] = {"openAPIV3Schema": {"type": "object", "properties": fields}}
        names = {"kind": kind.title(), "plural": f"{kind}s"}
        spec = {"group": "example.com", "scope": "Namespaced", "names": names, "versions": [version]}
        return CRDS.body(f"{kind}s.example.com", spec=spec)

    def server(name: str) -> Json:
        body: Json = deployment(name, NAMESPACE)
        variables = [{"name": f"SETTING_{number}", "value": text(8)} for number in range(70)]
        body["spec"]["template"]["spec"]["containers"][0]["env"] = variables
        return body

    rules = [{"apiGroups": [""], "resources": ["pods", "services"], "verbs": ["get", "list"]}] * 6
    return [
        *(definition(*each) for each in (("application", 110), ("project", 10), ("template", 220))),
        *(server(f"server-{number}") for number in range(7)),
        *(config_map(f"settings-{number}", NAMESPACE, text=text(130)) for number in range(7)),
        *(SERVICE_ACCOUNTS.body(f"account-{number}", NAMESPACE) for number in range(14)),
        *(ROLES.body(f"role-{number}", NAMESPACE, rules=rules) for number in range(28)),
    ]
