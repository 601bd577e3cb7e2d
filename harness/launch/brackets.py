"""Finds matching brackets among a directive's tokens."""


def closing(tokens: list[str], pair: tuple[str, str] = ("(", ")")) -> int | None:
    """Return the index of the bracket that closes the first token, or None if there is no such pair."""
    depth = 0
    for index, token in enumerate(tokens if tokens[:1] == [pair[0]] else []):
        depth += (token == pair[0]) - (token == pair[1])
        if depth == 0:
            return index
    return None


def unwrap(tokens: list[str]) -> list[str]:
    """Strip parentheses that enclose all the tokens."""
    for _ in range(8):
        if closing(tokens) == len(tokens) - 1:
            tokens = tokens[1:-1]
    return tokens
