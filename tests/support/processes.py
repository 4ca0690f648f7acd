from pathlib import Path


def is_running(pid):
    """A zombie is not, and one may stay where the first process of a container collects none."""
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False
