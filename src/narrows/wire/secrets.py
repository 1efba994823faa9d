"""Secrets on their way into a server's headers or environment, and out of what it answers."""

from collections.abc import Awaitable, Callable, Mapping

from narrows.contract.manifest import Secret

_SHORTEST_SECRET = 8  # a shorter one would turn up in honest text


async def filled(
    stated: Mapping[str, str | Secret], secret: Callable[[str], Awaitable[str]]
) -> dict[str, str]:
    """`secret` gives the value for a secret's name."""
    return {
        name: value if isinstance(value, str) else value.prefix + await secret(value.secret)
        for name, value in stated.items()
    }


def masked(body: bytes, stated: Mapping[str, str | Secret], sent: Mapping[str, str]) -> bytes:
    """`body` without the credentials among the headers `sent`, which errors often quote."""
    prefixes = [each.prefix for each in stated.values() if isinstance(each, Secret)]
    for value in set(sent.values()).difference(stated.values()):
        for prefix in (*prefixes, "Bearer "):
            value = value.removeprefix(prefix)
        if len(secret := value.strip().encode()) >= _SHORTEST_SECRET:
            for spelling in {secret, secret.replace(b"/", rb"\/")}:
                body = body.replace(spelling, b"[secret]")
    return body
