"""An indexed store of API objects that notifies listeners of changes. Never mutate its objects."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import suppress
from typing import Generic

from muster.api.meta import T, object_key
from muster.runtime import logs

Listener = Callable[[T | None, T | None], None]


class Index(Generic[T]):
    """Looks up objects by the values that an index function returns for them."""

    def __init__(self, values: Callable[[T], Iterable[Hashable]]) -> None:
        self._values = values
        self._objects: dict[Hashable, dict[str, T]] = {}

    def __getitem__(self, value: Hashable) -> list[T]:
        return list(self._objects.get(value, {}).values())

    def update(self, old: T | None, new: T | None) -> None:
        if old is not None:
            with suppress(Exception):  # It failed when it was added too, so it is logged and not indexed.
                for value in set(self._values(old)):
                    del self._objects[value][old.key]
                    if not self._objects[value]:
                        del self._objects[value]
        if new is not None:
            for value in set(self._values(new)):
                self._objects.setdefault(value, {})[new.key] = new


class Cache(Generic[T]):
    def __init__(self) -> None:
        self._objects: dict[str, T] = {}
        self._indexes: dict[str, Index[T]] = {}
        self._listeners: list[Listener[T]] = []

    def __iter__(self) -> Iterator[T]:
        return iter(list(self._objects.values()))

    def __len__(self) -> int:
        return len(self._objects)

    def get(self, name: str, namespace: str = "") -> T | None:
        """By name and namespace, or by key alone."""
        return self._objects.get(object_key(name, namespace))

    def index(self, name: str, values: Callable[[T], Iterable[Hashable]]) -> Index[T]:
        """An index that is kept current. Callers that ask for the same name share it."""
        if name not in self._indexes:
            index = self._indexes[name] = Index(values)
            for obj in self:
                _notify(index.update, obj.key, None, obj)
        return self._indexes[name]

    def by_namespace(self) -> Index[T]:
        return self.index("namespace", lambda obj: [obj.metadata.namespace])

    def listen(self, listener: Listener[T]) -> None:
        """Calls `listener(old, new)` for every change, after the cache has it. One of the two may be None."""
        self._listeners.append(listener)
        for obj in self:
            _notify(listener, obj.key, None, obj)

    def store(self, key: str, new: T | None) -> None:
        old = self._objects.pop(key, None)
        if new is not None:
            self._objects[key] = new
        elif old is None:
            return
        for listener in [*(index.update for index in self._indexes.values()), *self._listeners]:
            _notify(listener, key, old, new)


def _notify(listener: Listener[T], key: str, old: T | None, new: T | None) -> None:
    try:
        listener(old, new)
    except Exception as error:  # A listener that fails on one object must not stop the watch.
        logs.failure("cache listener failed", error, key=key)
