"""Gives a kernel's symbol the name that its author wrote."""

import re

_PREFIX = re.compile(r"_Z(?:N[KV]*)?")
_LENGTH = re.compile(r"L?([1-9][0-9]{0,3})")


def kernel_name(symbol: str) -> str:
    """Return the name with its namespaces, and without template arguments or parameters.

    It does not use the system's demangler, which is not made for symbols that an adversary chose.
    """
    prefix = _PREFIX.match(symbol)
    position, words = prefix.end() if prefix else len(symbol), []
    while prefix and (length := _LENGTH.match(symbol, position)):
        position = length.end() + int(length[1])
        words.append(symbol[length.end() : position])
        if "N" not in prefix[0]:
            break
    return ("::".join(word for word in words if "_GLOBAL__N" not in word) or symbol)[:120]
