"""The images of a kubeadm cluster, assembled as OCI archives from programs, since no registry can be reached."""

import hashlib
import io
import json
import platform
import re
import subprocess
import tarfile
from pathlib import Path

from tests.support.cache import cached
from tests.support.hosts import packages

REPOSITORY = "images.test/kubernetes"
PAUSE_TAGS = ("3.10", "3.10.1")  # What the two versions of kubeadm ask for.
PAUSE = f"{REPOSITORY}/pause:{PAUSE_TAGS[-1]}"
BUSYBOX = "images.test/busybox:1"
ETCD_TAG = "3.4.23-0"
COREDNS_TAG = f"v{packages.COREDNS}"
ARCHITECTURE = {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()]

_OCI = "application/vnd.oci.image"
# kubeadm's upgrade check runs it with -v, and wants it to end.
_PAUSE = b'#!/bin/sh\n[ "$1" = -v ] && exit 0\ntrap "exit 0" TERM INT\nwhile :; do sleep 86400 & wait; done\n'
# This pod is privileged, and by default would resize the whole machine's conntrack table.
_KUBE_PROXY = b"""#!/bin/sh
grep -q 'maxPerCore: 0$' /var/lib/kube-proxy/config.conf && exec /usr/local/bin/kube-proxy.real "$@"
echo "test hosts need conntrack.maxPerCore: 0" >&2
exit 1
"""
# kubeadm's Corefile is too new for this CoreDNS, and needs an upstream server.
COREFILE = b".:53 {\n errors\n health\n ready\n kubernetes cluster.local in-addr.arpa ip6.arpa\n}\n"
_COREDNS = b"#!/bin/sh\nexec /coredns -conf /Corefile\n"


def layer(files):
    """`files` maps a path to a file to copy, to bytes, or to the text of a link's target."""
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w") as tar:
        for path, source in files.items():
            entry = tarfile.TarInfo(path.lstrip("/"))
            if isinstance(source, str):
                entry.type, entry.linkname = tarfile.SYMTYPE, source
                tar.addfile(entry)
            else:
                content = source if isinstance(source, bytes) else source.read_bytes()
                entry.mode, entry.size = 0o755, len(content)
                tar.addfile(entry, io.BytesIO(content))
    return data.getvalue()


def write_image(path, name, layers, entrypoint=(), user=""):
    blobs = {}

    def blob(kind, content):
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        digest = hashlib.sha256(content).hexdigest()
        blobs[f"blobs/sha256/{digest}"] = content
        return {"mediaType": f"{_OCI}.{kind}", "digest": f"sha256:{digest}", "size": len(content)}

    parts = [blob("layer.v1.tar", content) for content in layers]
    config = {
        "architecture": ARCHITECTURE,
        "os": "linux",
        "config": {"Env": ["PATH=/usr/local/bin:/usr/sbin:/bin"], "Entrypoint": list(entrypoint)}
        | ({"User": user} if user else {}),
        "rootfs": {"type": "layers", "diff_ids": [part["digest"] for part in parts]},
    }
    manifest = {"schemaVersion": 2, "mediaType": f"{_OCI}.manifest.v1+json", "layers": parts}
    entry = blob("manifest.v1+json", manifest | {"config": blob("config.v1+json", config)})
    index = {"schemaVersion": 2, "manifests": [entry | {"annotations": {"io.containerd.image.name": name}}]}
    layout = {"oci-layout": b'{"imageLayoutVersion":"1.0.0"}', "index.json": json.dumps(index).encode()}
    path.write_bytes(layer(layout | blobs))
    return path


def archives(version):
    """Every image that a cluster of that version needs, and busybox."""
    folders = cached("images-1", _common), cached(f"images-{version}-1", _of(version))
    return [path for folder in folders for path in sorted(folder.glob("*.tar"))]


def _libraries(*programs):
    """With the loader, which even conda-forge's static programs ask for."""
    system = packages.debian() / "system"
    folders = ":".join(map(str, (system / "usr/lib").glob("*-linux-gnu")))
    listed = subprocess.run(
        ["/usr/bin/ldd", *programs], capture_output=True, text=True, env={"LD_LIBRARY_PATH": folders}
    )
    found = re.findall(r"(/\S+) \(0x", listed.stdout)
    return {path.removeprefix(f"{system}/usr"): Path(path) for path in sorted(set(found))}


def base():
    busybox = packages.debian() / "programs/bin/busybox"
    names = subprocess.run([busybox, "--list"], capture_output=True, text=True, check=True).stdout.split()
    links = {f"/bin/{name}": "busybox" for name in names}
    return layer(links | {"/bin/busybox": busybox} | _libraries("/usr/bin/true"))


def _common(folder):
    bottom, programs = base(), packages.debian() / "programs/usr/bin"
    etcd = {f"/usr/local/bin/{name}": programs / name for name in ("etcd", "etcdctl")}
    dns = {"/coredns": packages.coredns(), "/Corefile": COREFILE, "/start": _COREDNS}
    write_image(folder / "busybox.tar", BUSYBOX, [bottom])
    for tag in PAUSE_TAGS:
        pause = [bottom, layer({"/pause": _PAUSE})]
        write_image(folder / f"pause-{tag}.tar", f"{REPOSITORY}/pause:{tag}", pause, ["/pause"])
    etcd |= _libraries(*etcd.values())
    write_image(folder / "etcd.tar", f"{REPOSITORY}/etcd:{ETCD_TAG}", [bottom, layer(etcd)])
    dns |= _libraries(packages.coredns())
    write_image(
        folder / "coredns.tar", f"{REPOSITORY}/coredns:{COREDNS_TAG}", [bottom, layer(dns)], ["/start"]
    )


def newer_etcd():
    """The archive and the tag of an image of etcd 3.5."""
    programs = packages.debian_testing()
    version = subprocess.run(
        [programs / "etcd", "--version"], capture_output=True, text=True, check=True
    ).stdout
    tag = re.search(r"\d+\.\d+\.\d+", version)[0] + "-0"

    def build(folder):
        etcd = {f"/usr/local/bin/{file.name}": file for file in programs.glob("etcd*")}
        write_image(
            folder / "etcd.tar",
            f"{REPOSITORY}/etcd:{tag}",
            [base(), layer(etcd | _libraries(*etcd.values()))],
        )

    return cached(f"images-etcd-{tag}", build) / "etcd.tar", tag


def _of(version):
    def build(folder):
        bottom, programs = base(), packages.kubernetes(version)
        for name in ("kube-apiserver", "kube-controller-manager", "kube-scheduler", "kube-proxy"):
            files = {f"/usr/local/bin/{name}": programs / name} | _libraries(programs / name)
            if name == "kube-proxy":
                files |= {
                    f"/usr/local/bin/{name}": _KUBE_PROXY,
                    f"/usr/local/bin/{name}.real": programs / name,
                }
                files |= _iptables()
            write_image(folder / f"{name}.tar", f"{REPOSITORY}/{name}:v{version}", [bottom, layer(files)])

    return build


def _iptables():
    system = packages.debian() / "system"
    root = system if (system / "usr/sbin/xtables-nft-multi").exists() else Path("/")
    found = [root / "usr/sbin/xtables-nft-multi", *root.glob("usr/lib/*/xtables/*.so")]
    links = {f"/usr/sbin/{link.name}": "xtables-nft-multi" for link in system.glob("usr/sbin/ip*tables*")}
    return {f"/{path.relative_to(root)}": path for path in found} | links | _libraries(*found)
