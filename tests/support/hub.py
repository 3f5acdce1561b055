"""A Hub on loopback that serves one model and two data sets, and records every request."""

import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

from support.files import model_files

COMMIT = "a" * 40
DATASET_ROWS = 50_000
_CARD = f"""---
dataset_info:
  features: [{{name: text, dtype: string}}, {{name: label, dtype: int64}}]
  splits: [{{name: train, num_examples: {DATASET_ROWS}}}]
---
"""
_ROWS = "".join(json.dumps({"text": f"w{n % 50} w1", "label": n % 2}) + "\n" for n in range(DATASET_ROWS))
REPOSITORIES = {
    "models/acme/encoder": model_files("encoder") | {"pytorch_model.bin": b"weights"},
    "datasets/acme/reviews": {"README.md": _CARD.encode(), "train.jsonl": _ROWS.encode()},
    "datasets/acme/large": {
        "README.md": _CARD.replace(str(DATASET_ROWS), str(10 * DATASET_ROWS)).encode(),
        "train.jsonl": _ROWS.encode() * 10,
    },
}


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def _answer(self):
        body = self.rfile.read(int(self.headers.get("Content-Length") or 0))
        path = unquote(urlsplit(self.path).path)
        self.server.requests.append((self.command, path, str(self.headers) + body.decode(errors="replace")))
        if self.server.hangs_up:
            return None
        if self.server.limits_rate and self.server.limits_rate in path:
            return self._send(429, b"{}", {"RateLimit": '"resolvers";r=0;t=300'})
        found = re.fullmatch(r"(/api)?(?:/(models|datasets))?/(\w+/\w+)(?:/([\w-]+)/[^/]+)?/?(.*)", path)
        files = REPOSITORIES.get(f"{found[2] or 'models'}/{found[3]}") if found else None
        if files is None:
            return self._send(404, b"{}", {"X-Error-Code": "RepoNotFound"})
        listing = [{"type": "file", "path": name, "size": len(data), "oid": "0"} for name, data in files.items()]
        if found[1] and found[4] in (None, "revision"):
            info = {"id": found[3], "sha": COMMIT, "siblings": [{"rfilename": name} for name in files]}
            info["config"] = {}
            return self._send(200, json.dumps(info).encode())
        if found[1] and found[4] == "paths-info":
            return self._send(200, json.dumps([each for each in listing if each["path"].encode() in body]).encode())
        if found[1] and not found[5]:
            return self._send(200, json.dumps(listing).encode())
        if found[5] not in files:
            return self._send(404, b"{}", {"X-Error-Code": "EntryNotFound"})
        data = files[found[5]]
        headers = {"ETag": f'"{hashlib.sha1(data).hexdigest()}"'}
        if span := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", "")):
            return self._send(206, data[int(span[1]) : int(span[2]) + 1], headers)
        return self._send(200, data, headers)

    def _send(self, status, data, headers=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(data), "X-Repo-Commit": COMMIT, **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(data)

    do_GET = do_HEAD = do_POST = do_PUT = do_DELETE = _answer


class MockHub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.requests = []
        self.hangs_up = False
        self.limits_rate = None  # A part of the paths that get a 429.
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, daemon=True).start()
