"""Plain HTTP calls to a server, for what the `openai` package would hide or refuse to send."""

import http.client
import json
import ssl
from dataclasses import dataclass
from urllib.parse import urlsplit

from prometheus_client.parser import text_string_to_metric_families

from server import TIMEOUT


@dataclass
class Reply:
    status: int
    headers: http.client.HTTPMessage
    text: str

    def json(self):
        return json.loads(self.text)

    def events(self):
        """The data of each server-sent event before `[DONE]`."""
        *events, done, rest = self.text.split("\n\n")
        assert (done, rest) == ("data: [DONE]", "")
        return [json.loads(event.removeprefix("data: ")) for event in events]


def send(url, path, body=None, headers=None, trusted=None):
    """Sends a GET, or with a body a POST, and returns the connection without waiting."""
    address = urlsplit(url)
    if address.scheme == "https":
        tls = ssl.create_default_context(cafile=trusted)
        connection = http.client.HTTPSConnection(address.netloc, timeout=TIMEOUT, context=tls)
    else:
        connection = http.client.HTTPConnection(address.netloc, timeout=TIMEOUT)
    payload = json.dumps(body).encode() if isinstance(body, dict) else body
    connection.request("GET" if body is None else "POST", path, payload, headers or {})
    return connection


def receive(connection):
    try:
        response = connection.getresponse()
        return Reply(response.status, response.headers, response.read().decode())
    finally:
        connection.close()


def call(url, path, body=None, headers=None, trusted=None):
    return receive(send(url, path, body, headers, trusted))


class Scrape:
    """One reading of /metrics."""

    def __init__(self, url, prefix="winnow_"):
        self.prefix = prefix
        self.families = list(text_string_to_metric_families(call(url, "/metrics").text))
        self.samples = [sample for family in self.families for sample in family.samples]

    def select(self, name, **labels):
        found = [
            sample
            for sample in self.samples
            if sample.name == self.prefix + name and labels.items() <= sample.labels.items()
        ]
        assert found, f"no series {name} {labels}"
        return found

    def __call__(self, name, **labels):
        """The sum of the series that have these labels."""
        return sum(sample.value for sample in self.select(name, **labels))
