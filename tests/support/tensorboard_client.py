"""Reads from a TensorBoard that a test's own job has started."""

import json
import re
import time
import urllib.parse
import urllib.request

from support.waiting import wait_until

# With no proxies, so that a request goes nowhere but to loopback.
_opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def address_in(command):
    pattern = r"http://127\.0\.0\.1:\d+/"
    return wait_until(lambda: re.search(pattern, command.stdout + command.stderr), "an address")[0]


def is_serving(url):
    return _get(url, "data/environment") is not None


def wait_for_scalars(url, tag, count):
    """The values of the first run that has `count` of them."""

    def values():
        # Each request costs the server much of a core.
        time.sleep(0.2)
        for run, tags in (_get(url, "data/plugin/scalars/tags") or {}).items():
            if tag in tags:
                query = urllib.parse.urlencode({"run": run, "tag": tag})
                points = _get(url, f"data/plugin/scalars/scalars?{query}") or []
                if len(points) >= count:
                    return [value for _time, _step, value in points]
        return None

    return wait_until(values, f"{count} points of {tag}")


def _get(url, path):
    try:
        with _opener.open(url + path, timeout=30) as response:
            return json.load(response)
    except OSError:
        return None
