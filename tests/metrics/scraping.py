"""Reads /metrics as a scraper does, and finds Debian's Prometheus."""

import http.client
import os
import shutil
import subprocess

from prometheus_client.parser import text_string_to_metric_families
from support import ROOT, require, wait_for

LOOPBACK, PORT = "127.0.0.1", 9464
EXPORT = ("--prometheus", PORT, "--no-discovery")


def debian_program(name):
    found = shutil.which(name, path=f"{ROOT}/build/prometheus/usr/bin:{os.environ['PATH']}")
    require(found, f"{name}, which `make prometheus` unpacks")
    return found


def get(path="/metrics", method="GET", host=LOOPBACK, **headers):
    connection = http.client.HTTPConnection(host, PORT, timeout=60)
    try:
        connection.request(method, path, headers={name.replace("_", "-"): text for name, text in headers.items()})
        response = connection.getresponse()
        return response.status, response.read()
    finally:
        connection.close()


class Page:
    def __init__(self, host=LOOPBACK):
        status, self.text = get(host=host)
        assert status == 200, self.text
        self.samples = [
            each for family in text_string_to_metric_families(self.text.decode()) for each in family.samples
        ]

    def by(self, label, name, **wanted):
        """The values of pyagent_NAME, by one of their labels."""
        rows = [
            (each.labels.get(label), each.value)
            for each in self.samples
            if each.name == f"pyagent_{name}" and wanted.items() <= each.labels.items()
        ]
        assert len(dict(rows)) == len(rows), rows
        return dict(rows)

    def value(self, name, **wanted):
        return self.by(None, name, **wanted).get(None, 0)

    def losses(self):
        return {cause: n for cause, n in self.by("cause", "lost_total").items() if n and cause != "missed_ticks"}

    def check_with_promtool(self):
        done = subprocess.run([debian_program("promtool"), "check", "metrics"], input=self.text, capture_output=True)
        assert (done.returncode, done.stdout + done.stderr) == (0, b"")


def page_when(condition, host=LOOPBACK):
    return wait_for(lambda: condition(page := Page(host)) and page, seconds=60)
