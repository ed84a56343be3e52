"""A container's health check: succeeds if the server beside it is ready.

It takes the file that holds the server's command line, in case that has a `--port`.
"""

import re
import sys
from contextlib import closing
from http import HTTPStatus
from http.client import HTTPConnection
from pathlib import Path

from nested_mil_tf.serving.options import ServerOptions


def is_ready(command_line: str) -> bool:
    """Whether the server's /health replies 200.

    `command_line` is as in /proc/PID/cmdline, with NUL between the arguments. The request uses
    http.client, since urllib would go through any `http_proxy`.
    """
    given = re.search(r"\0--?port[=\0](\d+)", command_line)
    port = int(given[1]) if given else ServerOptions().port
    with closing(HTTPConnection("127.0.0.1", port, timeout=10)) as connection:
        connection.request("GET", "/health")
        return connection.getresponse().status == HTTPStatus.OK


if __name__ == "__main__":
    sys.exit(0 if is_ready(Path(sys.argv[1]).read_text(errors="replace")) else 1)
