"""A WASI component for the tests: the word count plugin, the twin of probe.hk, and a command."""

import collections
import encodings.idna  # noqa: F401  A component holds only the modules that were imported when it was built.
import errno
import os
import socket
import string
import sys
import time

import wit
from componentize_py_types import Err
from wit.exports.wasi.cli_v0_2 import run
from wit.imports.hanki.foreign import relay
from wit.imports.wasi.http_v0_2 import outgoing_handler
from wit.imports.wasi.http_v0_2 import types as http

KINDS: dict[int, str] = {errno.EACCES: "denied", errno.ENOENT: "not found", errno.EDQUOT: "quota"}
calls: int = 0


def get(url: str) -> str:
    """Follows redirects by itself, as a WASI program has to."""
    scheme, _, rest = url.partition("://")
    authority, _, path = rest.partition("/")
    request = http.OutgoingRequest(http.Fields())
    request.set_scheme(http.Scheme_Https() if scheme == "https" else http.Scheme_Http())
    request.set_authority(authority)
    request.set_path_with_query("/" + path)
    future = outgoing_handler.handle(request, None)
    with future.subscribe() as ready:
        ready.block()
    outcome = future.get().value
    if isinstance(outcome, Err):
        return "denied" if isinstance(outcome.value, http.ErrorCode_HttpRequestDenied) else "failed"
    response = outcome.value
    for location in response.headers().get("location"):
        return get(location.decode())
    body, content = response.consume(), bytearray()
    with body.stream() as stream:
        try:
            while True:
                content += stream.blocking_read(1 << 16)
        except Err:
            return f"{response.status()} {content.decode()}"


def act(action: str, first: str, second: str) -> str:
    match action:
        case "read":
            with open(first, "rb") as file:
                return file.read().decode()
        case "write" | "append":
            with open(first, action[0]) as file:
                file.write(second)
        case "list":
            return " ".join(sorted(os.listdir(first)))
        case "remove":
            os.remove(first)
        case "rename":
            os.rename(first, second)
        case "make_dir":
            os.mkdir(first)
        case "env":
            return os.environ.get(first, "unset")
        case "print":
            print(first * int(second), flush=True)
        case "sleep":
            time.sleep(int(first) / 1000)
        case "spin":
            while True:
                pass
        case "hoard":
            return str(len([b"x" * (1 << 20) + bytes([n % 256]) for n in range(int(first))]))
        case "get":
            return get(first)
        case "echo":
            with socket.create_connection((first, int(second))) as connection:
                connection.sendall(b"GET /echo\r\n\r\n")
                return connection.recv(100).decode()
        case "connect_five":
            held = [socket.create_connection((first, int(second))) for _ in range(5)]
            held.clear()
        case "relay":
            return relay.pass_(first)
        case "count":
            return str(calls)
    return "done"


@wit.guest
class World(wit.WorldExports):
    def top(self, text: str, limit: int) -> list[wit.Row]:
        words = (chunk.strip(string.punctuation).lower() for chunk in text.split())
        ranked = sorted(collections.Counter(word for word in words if word).items(), key=lambda row: (-row[1], row[0]))
        return [wit.Row(word, count) for word, count in ranked[:limit]]

    def probe(self, action: str, first: str, second: str) -> str:
        global calls
        calls += 1
        try:
            return act(action, first, second)
        except socket.gaierror:
            return "denied"
        except OSError as error:
            # The C library reports any write that a stream refuses as EIO. Here only the disk limit refuses one.
            if error.errno == errno.EIO and action in ("write", "append"):
                return "quota"
            return KINDS.get(error.errno, "failed")

    def styled(self, letter: str, style: wit.Style) -> tuple[str, wit.Style]:
        if not letter.isalpha():
            raise Err("not a letter")
        return letter.upper(), ~style


@run.guest
class Run:
    def run(self) -> None:
        print(sys.stdin.readline().strip(), World().probe(*sys.argv[1:]), flush=True)
