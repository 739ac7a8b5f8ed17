"""The Query protocol: numbered parameters in, XML out."""

import time
from collections.abc import Iterable
from functools import lru_cache

Params = dict[str, str]


class ApiError(Exception):
    """An EC2 error reply."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)
        self.code, self.message = code, message


def listed(params: Params, pattern: str) -> list[str]:
    """The values of a numbered parameter: listed(params, "Filter.{}.Name")."""
    values: list[str] = []
    while (key := pattern.format(len(values) + 1)) in params:
        values.append(params[key])
    return values


def tags_of(params: Params, prefix: str) -> dict[str, str]:
    keys = listed(params, prefix + ".{}.Key")
    return {key: params.get(f"{prefix}.{n}.Value", "") for n, key in enumerate(keys, 1)}


def xml(**children: object) -> str:
    """One element per keyword that is not None. Values are inserted unescaped so that calls nest."""
    return "".join([f"<{name}>{value}</{name}>" for name, value in children.items() if value is not None])


def items(bodies: Iterable[str]) -> str:
    return "".join([f"<item>{body}</item>" for body in bodies])


@lru_cache(maxsize=1024)
def _stamp(seconds: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S.000Z", time.gmtime(seconds))


def stamp(seconds: float) -> str:
    return _stamp(int(seconds))
