"""Test hosts on an isolated bridge, and the means to reach them."""

import ctypes
import secrets
import shutil
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

from tests.support.cache import locked
from tests.support.hosts import packages
from tests.support.needs import need_root

HERE = Path(__file__).parent
NETWORK = "10.200.0"
SERVICES = "10.96.0.0/12"
PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin"
DROPPED = "-sys_time,-sys_module,-sys_rawio,-sys_boot,-syslog,-audit_control,-audit_read,-wake_alarm"
_FOLDERS = ["usr", "run", "dev", "proc", "sys", "tmp", "opt", "root", "etc/ssl/certs"]
_FOLDERS += ["var/log", "var/lib", "var/tmp"]
_CLONE_NEWNET = 0x40000000


def wait_for(check, what, timeout=120):
    deadline = time.monotonic() + timeout
    while not (result := check()):
        assert time.monotonic() < deadline, f"waited {timeout} s for {what}"
        time.sleep(0.1)
    return result


def _run(command, *, check=True, stdin="", timeout=900, env=None):
    command = [str(word) for word in command]
    done = subprocess.run(command, input=stdin, capture_output=True, text=True, timeout=timeout, env=env)
    assert not check or done.returncode == 0, f"{command}: {done.stdout}{done.stderr}"
    return done


class Namespace:
    """A network namespace with the machine's files. It lasts as long as a process that reads our pipe."""

    def __init__(self, address=""):
        self.address = address
        self._holder = subprocess.Popen(["unshare", "--net", "cat"], stdin=subprocess.PIPE)
        self.pid = self._holder.pid
        own = Path("/proc/self/ns/net").readlink()
        wait_for(lambda: Path(f"/proc/{self.pid}/ns/net").readlink() != own, "a network namespace")
        self.enter = ["nsenter", "-t", str(self.pid), "-n"]  # What goes before a command.

    def run(self, *command, **options):
        return _run([*self.enter, *command], **options)

    def socket(self):
        def make():
            with Path(f"/proc/{self.pid}/ns/net").open() as namespace:
                assert ctypes.CDLL(None).setns(namespace.fileno(), _CLONE_NEWNET) == 0
            return socket.socket()

        with ThreadPoolExecutor(1) as thread:  # Only this thread moves, and it ends here.
            return thread.submit(make).result()

    def close(self):
        self._holder.kill()
        self._holder.communicate()


class Host:
    """A blank machine: systemd, iptables and the machine's /usr. `root` is its disk, seen from outside."""

    def __init__(self, lab, name, address):
        self.lab, self.name, self.address = lab, name, address
        self.folder = lab.folder / name
        self.root = self.folder / "root"
        self.pid = self._keeper = None
        for path in ("upper/lib/modules", "upper/libexec", "work", "empty", "local/bin"):
            (self.folder / path).mkdir(parents=True)
        for path in _FOLDERS:
            (self.root / path).mkdir(parents=True)
        for path in ("bin", "sbin", "lib", "lib64"):
            (self.root / path).symlink_to(f"usr/{path}")
        shutil.copy(packages.debian() / "programs/usr/sbin/runc", self.folder / "upper/lib/runc.real")
        (self.root / "var/run").symlink_to("../run")
        for path, content in self._etc().items():
            self.write(f"/etc/{path}", content)
        (self.root / "etc/os-release").symlink_to("../usr/lib/os-release")
        (self.root / "etc/systemd/system/default.target").symlink_to("/lib/systemd/system/multi-user.target")

    def _etc(self):
        return {
            "hostname": self.name,
            "machine-id": f"{secrets.token_hex(16)}\n",
            "hosts": f"127.0.0.1 localhost\n{self.address} {self.name}\n",
            "resolv.conf": "",
            "passwd": "root:x:0:0::/root:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n",
            "group": "root:x:0:\nnogroup:x:65534:\n",
            "systemd/journald.conf": "[Journal]\nStorage=persistent\nReadKMsg=no\nAudit=\nRateLimitBurst=0\n",
            "systemd/system/sysinit.target.d/journal.conf": "[Unit]\nWants=systemd-journald.service\n",
            "systemd/system/systemd-journald-audit.socket": "",  # An empty unit is masked.
        }

    def path(self, path):
        """Where one of its files is, seen from outside."""
        if Path(path).is_relative_to("/usr/local"):
            return self.folder / "local" / Path(path).relative_to("/usr/local")
        return self.root / Path(path).relative_to("/")

    def write(self, path, content):
        self.path(path).parent.mkdir(parents=True, exist_ok=True)
        self.path(path).write_text(content)

    def boot(self):
        (self.folder / "wired").unlink(missing_ok=True)
        unshare = ["unshare", "--mount", "--uts", "--ipc", "--net", "--pid", "--cgroup", "--fork"]
        unshare += ["--kill-child", "--propagation", "private"]
        boot = [
            "bash",
            HERE / "boot.sh",
            self.folder,
            packages.debian() / "system",
            DROPPED,
            *self.lab.shared,
        ]
        log = self.folder / "boot.log"
        with log.open("w") as output:
            self._keeper = subprocess.Popen(
                [
                    sys.executable,
                    "-I",
                    HERE / "keeper.py",
                    f"muster-test-{secrets.token_hex(4)}",
                    *unshare,
                    *boot,
                ],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=output,
                env={"PATH": PATH},
                start_new_session=True,
            )

        def alive():
            assert self._keeper.poll() is None, f"{self.name} did not boot: {log.read_text()}"
            return True

        parent = int(self._keeper.stdout.readline() or 0)
        children = Path(f"/proc/{parent}/task/{parent}/children")
        self.pid = int(wait_for(lambda: alive() and _child_of(parent, children), "the first process"))
        self.lab.connect(self.pid, self.address)
        (self.folder / "wired").touch()
        wait_for(lambda: alive() and Path(f"/proc/{self.pid}/comm").read_text() == "systemd\n", "systemd")
        wait_for(
            lambda: self.run("systemctl", "is-active", "basic.target", check=False).returncode == 0, "boot"
        )
        return self

    def kill(self):
        """Simulates a power loss. The disk stays, and `boot` starts it again."""
        if self._keeper:
            self._keeper.communicate()
            self.lab.disconnect(self.pid)
            self.pid = self._keeper = None

    def erase(self):
        """Its disk is gone for good."""
        self.kill()
        shutil.rmtree(self.folder)

    def run(self, *command, **options):
        assert self.pid, f"{self.name} is not running"
        enter = ["nsenter", "-t", self.pid, "-m", "-u", "-i", "-n", "-p", "-C", "-r", "-w"]
        environment = {"PATH": PATH, "HOME": "/root"}
        return _run([*enter, "setpriv", "--bounding-set", DROPPED, *command], env=environment, **options)

    def kubectl(self, *arguments, **options):
        way = ["--kubeconfig=/etc/kubernetes/admin.conf", "--cache-dir=/tmp/kubectl"]
        return self.run("kubectl", *way, *arguments, **options)

    def import_image(self, archive):
        """Loads an OCI archive from anywhere on the machine into containerd."""
        inside = f"/tmp/{secrets.token_hex(4)}.tar"
        shutil.copyfile(archive, self.path(inside))
        self.run("ctr", "-n", "k8s.io", "images", "import", inside)
        self.path(inside).unlink()

    def journal(self, lines=60):
        return self.run("journalctl", "--no-pager", "-n", lines, check=False).stdout


def _child_of(parent, children):
    if children.exists():
        return children.read_text().strip()
    return _run(["ps", "-o", "pid=", "--ppid", parent], check=False).stdout.strip()


class Lab:
    """Use with `with`, which ends every process and deletes the disks. A machine runs one at a time, so it may wait.

    `shared` are the machine's folders that hosts see, read-only, at the same paths. `hub` is a network namespace on
    the bridge, for programs that run with the machine's files.
    """

    def __init__(self, folder, shared=()):
        need_root()
        self.folder, self.hosts = Path(folder) / "hosts", []
        self.shared = sorted({str(path) for path in shared} - {"/usr"})
        self._stack = ExitStack()

    def __enter__(self):
        with ExitStack() as stack:
            stack.enter_context(locked("lab"))
            self.folder.mkdir(parents=True)
            stack.callback(shutil.rmtree, self.folder)  # Their mounts were never visible here.
            self._switch = Namespace()
            stack.callback(self._switch.close)
            self._switch.run("ip", "link", "add", "switch", "up", "type", "bridge")
            self.hub = Namespace(f"{NETWORK}.1")
            stack.callback(self.hub.close)
            self.connect(self.hub.pid, self.hub.address)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def host(self, name, address=None, prepare=lambda host: None):
        """`prepare` gets it before it boots."""
        host = Host(self, name, address or f"{NETWORK}.{11 + len(self.hosts)}")
        self.hosts.append(host)
        self._stack.callback(host.kill)
        prepare(host)
        return host.boot()

    def connect(self, pid, address):
        # A host that boots again keeps its hardware address, so that its neighbours' ARP entries stay right.
        mac = f"02:00:00:00:00:{int(address.rpartition('.')[2]):02x}"
        peer = ["peer", "name", "eth0", "address", mac, "netns", pid]
        self._switch.run("ip", "link", "add", f"v{pid}", "up", "master", "switch", "type", "veth", *peer)
        # A route must exist before NAT applies to a Service's address. There is no default route.
        steps = ["link set lo up", f"address add {address}/24 dev eth0", "link set eth0 up"]
        steps.append(f"route add {SERVICES} dev eth0")
        _run(["nsenter", "-t", pid, "-n", "ip", "-batch", "-"], stdin="\n".join(steps))

    def disconnect(self, pid):
        """A dead host's sockets can keep its network namespace alive, which would answer for its successor."""
        self._switch.run("ip", "link", "delete", f"v{pid}", check=False)

    def reach(self, address, port):
        """A port on the machine's loopback that leads to one in the lab."""
        return self._relay(socket.socket(), ("127.0.0.1", 0), self.hub.socket, (address, port))

    def offer(self, port, address=None):
        """Lets hosts and pods reach a port of the machine's loopback, at `hub.address` and the same port."""
        return self._relay(
            self.hub.socket(), (address or self.hub.address, port), socket.socket, ("127.0.0.1", port)
        )

    def _relay(self, listener, address, new_socket, target):
        def copy(source, sink):
            with suppress(OSError):
                while data := source.recv(65536):
                    sink.sendall(data)
            for end in (source, sink):
                with suppress(OSError):
                    end.shutdown(socket.SHUT_RDWR)

        def serve(near):
            with near, new_socket() as far, suppress(OSError):
                far.connect(target)
                threading.Thread(target=copy, args=(far, near), daemon=True).start()
                copy(near, far)

        def accept():
            with listener, suppress(OSError):
                while True:
                    threading.Thread(target=serve, args=(listener.accept()[0],), daemon=True).start()

        listener.bind(address)
        listener.listen()
        self._stack.callback(listener.shutdown, socket.SHUT_RDWR)
        threading.Thread(target=accept, daemon=True).start()
        return listener.getsockname()[1]
