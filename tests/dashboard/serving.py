"""Runs `closeknit dashboard` on objects, and finds the parts of its pages."""

import json
import re
import signal
import subprocess
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from urllib.parse import urlencode, urlsplit

from closeknit.sandbox.serve import CLOSEKNIT


@contextmanager
def dashboard(dump, items, *options):
    """Saves the objects in the file `dump`, and yields the address of their dashboard."""
    dump.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": items}))
    command = [*CLOSEKNIT, "dashboard", dump, *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield re.search(r"http://127\.0\.0\.1:\d+/", process.stdout.readline())[0]
        finally:
            process.send_signal(signal.SIGINT)
    assert process.returncode == 0


def get(url, question, namespace="", **query):
    with closing(HTTPConnection(urlsplit(url).netloc, timeout=60)) as link:
        path = f"/api/{question}?{urlencode(query)}".rstrip("?")
        link.request("GET", path, headers={"Closeknit-Namespace": namespace})
        response = link.getresponse()
        return response.status, json.loads(response.read())


def card(page, title):
    return page.locator("section", has=page.get_by_role("heading", name=title))
