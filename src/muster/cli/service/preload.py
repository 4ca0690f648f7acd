"""Saves memory in the long-running processes by controlling how a library is imported."""

import importlib
import os

_WHILE_IMPORTING = {
    "SSL_CERT_FILE": os.devnull,  # The system's CAs cost 2 MiB, for defaults that Muster never uses.
    "FROZENLIST_NO_EXTENSIONS": "1",  # Its extension loads libstdc++, for a few short lists of callbacks.
}


def preload_aiohttp() -> None:
    before = {name: os.environ[name] for name in _WHILE_IMPORTING if name in os.environ}
    os.environ.update(_WHILE_IMPORTING)
    try:
        importlib.import_module("aiohttp")
    finally:
        for name in _WHILE_IMPORTING:
            del os.environ[name]
        os.environ.update(before)
