"""Finds Chromium for the tests, or gets Debian's."""

import ctypes
import os
import shutil

from tests.support.cache import cached
from tests.support.debian import archive

_INSTALLED = "chromium", "chromium-headless-shell", "chromium-browser", "google-chrome"
_FONTS = """<fontconfig><dir>/usr/share/fonts</dir><dir prefix="relative">usr/share/fonts</dir>
<cachedir prefix="xdg">fontconfig</cachedir></fontconfig>"""


def chromium():
    """The arguments for Playwright's `launch`. Call it before starting Playwright."""
    _supply_libatomic()
    if found := next(filter(None, map(shutil.which, _INSTALLED)), None):
        return {"executable_path": found}
    tree = cached("chromium-2", _fetch)
    libraries = [*tree.glob("usr/lib/*-linux-gnu"), *tree.glob("usr/lib/*-linux-gnu/pulseaudio")]
    found_in = {
        "LD_LIBRARY_PATH": os.pathsep.join(map(str, libraries)),
        "FONTCONFIG_FILE": str(tree / "fonts.conf"),
    }
    return {
        "executable_path": tree / "usr/lib/chromium/chromium-headless-shell",
        "env": os.environ | found_in,
    }


def _supply_libatomic():
    """Playwright's own Node.js needs it, and a minimal system has none."""

    def fetch(tree):
        with archive("libatomic.so.1") as unpack:
            unpack(tree, ["libatomic1"])

    try:
        ctypes.CDLL("libatomic.so.1")
    except OSError:
        folders = [*cached("libatomic", fetch).glob("usr/lib/*-linux-gnu"), os.environ.get("LD_LIBRARY_PATH")]
        os.environ["LD_LIBRARY_PATH"] = os.pathsep.join(map(str, filter(None, folders)))


def _fetch(tree):
    with archive("chromium on PATH") as unpack:
        unpack(tree, ["chromium-headless-shell", "fonts-dejavu-core"], if_missing=True)
    (tree / "fonts.conf").write_text(_FONTS)
