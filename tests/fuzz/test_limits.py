"""Each documented limit, exceeded in a process whose memory and CPU time are capped."""

import json
import resource
import subprocess
import sys

import pytest

from tests.support.objects import config_map

pytestmark = pytest.mark.slow

MEMORY = 1536 << 20
CPU_SECONDS = 60
HEAD = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}\n"
ALIASES = "".join(f"x{level}: &x{level} [{', '.join([f'*x{level - 1}'] * 10)}]\n" for level in range(1, 12))


def capped(*arguments):
    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY, MEMORY))
        resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS, CPU_SECONDS))

    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, preexec_fn=cap, stdin=subprocess.DEVNULL, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("make", "limit"),
    [
        (lambda: HEAD + "x: " + "a" * (65 << 20), "64 MiB"),
        (lambda: HEAD + "x: " + "[" * 1_000_000, "100"),
        (lambda: '{"x":' * 1_000_000, "100"),
        (lambda: HEAD + "x0: &x0 a\n" + ALIASES, "1,000,000"),
        (lambda: HEAD + "x: [" + "1," * 2_000_000 + "]", "1,000,000"),
        (lambda: json.dumps(config_map("a", "default", text="a" * 600_000)), "500 KiB"),
        (None, "64 MiB"),
    ],
    ids=["size", "YAML depth", "JSON depth", "aliases", "nodes", "one object", "endless"],
)
def test_apply_names_the_limit(make, limit, hub_plane, tmp_path):
    path = tmp_path / "input.yaml"
    path.write_text(make()) if make else path.symlink_to("/dev/zero")
    done = capped("-m", "muster", "apply", "big", "-f", path, "--kubeconfig", hub_plane.kubeconfig)
    assert (done.returncode, len(done.stderr.splitlines()) <= 2) == (1, True), done.stderr[-2000:]
    assert limit in done.stderr
    path.unlink()


def test_an_endless_kubeconfig_is_rejected(programs):
    done = capped("-m", "muster", "get", "clusters", "--kubeconfig", "/dev/zero")
    assert (done.returncode, "64 MiB" in done.stderr) == (1, True), done.stderr[-2000:]


def test_cel_names_its_budget(programs):
    ten = str(list(range(10)))
    expressions = [
        "".join(f"{ten}.all(v{level}, " for level in range(10)) + "true" + ")" * 10,
        "size('aaaaaaaaaa'" + ".replace('a', 'aaaaaaaaaa')" * 12 + ") > 0",
        "size([[1]]" + ".map(x, x + x + x + x + x + x + x + x)" * 12 + "[0]) > 0",
    ]
    code = """
import sys
from muster.errors import MusterError
from muster.formats.cel import Dialect, compile_expression
for text in sys.argv[1:]:
    try:
        compile_expression(text, Dialect.RULE).test({"object": {}})
    except MusterError as error:
        print(error)
"""
    done = capped("-c", code, *expressions)
    assert done.stdout.count("cost limit of 1,000,000") == len(expressions), done.stdout + done.stderr
