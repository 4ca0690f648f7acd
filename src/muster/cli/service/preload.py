"""Saves memory in the long-running processes by controlling how a library is imported."""

import importlib
import os


def preload_aiohttp() -> None:
    """Imports aiohttp without the system's CA certificates, which cost 2 MiB for defaults that Muster never uses."""
    before, os.environ["SSL_CERT_FILE"] = os.environ.get("SSL_CERT_FILE"), os.devnull
    try:
        importlib.import_module("aiohttp")
    finally:
        del os.environ["SSL_CERT_FILE"]
        os.environ.update({} if before is None else {"SSL_CERT_FILE": before})
