"""A Hugging Face Hub on loopback, with the public repository owner/model."""

import hashlib
import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

COMMIT = "a" * 40
PINNED_COMMIT = "b" * 40  # of the revisions v1 and refs/pr/1


class HubHandler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.send_headers()

    def do_GET(self):
        self.wfile.write(self.send_headers())

    def send_headers(self):
        """Send the status and headers, and return the body."""
        self.server.requests.append((self.path, self.headers["User-Agent"]))
        status, headers, body, files = 200, {}, b"{}", self.server.files
        commit = PINNED_COMMIT if re.search(f"/(v1|refs%2Fpr%2F1|{PINNED_COMMIT})\\b", self.path) else COMMIT
        if re.search(r"/(resolve|tree|revision)/absent\b", self.path):
            status, headers = 404, {"X-Error-Code": "RevisionNotFound"}
        elif self.path.startswith("/owner/model/resolve/"):
            name = self.path.split("/", 5)[5]
            body, headers = files.get(name, body), {"X-Repo-Commit": commit, "ETag": f'"{get_etag(name)}"'}
        elif self.path.startswith("/api/models/owner/model/tree/"):
            entries = [
                {"type": "file", "path": name, "size": len(data), "oid": get_etag(name)}
                for name, data in files.items()
            ]
            body = json.dumps(entries).encode()
        elif self.path.startswith("/api/models/owner/model/revision/"):
            body = json.dumps({"id": "owner/model", "sha": commit}).encode()
        else:  # the hub answers 401 for a private or missing repository
            status, headers = 401, {"X-Error-Code": "RepoNotFound"}
        self.send_response(status)
        for name, value in (headers | {"Content-Length": str(len(body))}).items():
            self.send_header(name, value)
        self.end_headers()
        return body

    def log_message(self, *_):
        pass


def get_etag(name):
    return hashlib.sha1(name.encode()).hexdigest()


@contextmanager
def serve_mock_hub():
    """Yield the server. `requests` has the path and User-Agent of each request.

    `files` has the content of each listed file by name. Any other file holds `{}`.
    """
    with ThreadingHTTPServer(("127.0.0.1", 0), HubHandler) as server:
        server.url, server.requests, server.files = f"http://127.0.0.1:{server.server_port}", [], {}
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
