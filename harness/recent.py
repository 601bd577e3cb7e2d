"""A small cache whose caller says how a missing value is made."""

import threading
from collections import OrderedDict
from collections.abc import Callable
from typing import Generic, TypeVar

Key = TypeVar("Key")
Value = TypeVar("Value")


class Recent(Generic[Key, Value]):
    def __init__(self, size: int) -> None:
        self._size, self._state = size, threading.Lock()
        self._values = OrderedDict[Key, Value]()

    def get(self, key: Key, make: Callable[[], Value]) -> Value:
        with self._state:
            if key in self._values:
                self._values.move_to_end(key)
                return self._values[key]
        value = make()
        with self._state:
            self._values[key] = value
            if len(self._values) > self._size:
                self._values.popitem(last=False)
        return value
