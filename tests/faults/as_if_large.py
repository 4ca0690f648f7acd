"""Runs `muster` so that it lists a small fleet as it would a large one: from the server's cache, and in parts."""

from muster.cli.main import main
from muster.runtime import list_parts, reflector

if __name__ == "__main__":
    reflector.LARGE_LIST_OBJECTS, list_parts.COMMON_NAME_OBJECTS, list_parts.REQUEST_COST = 1, 2, 2
    main()
