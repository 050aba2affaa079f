"""A stand-in for the Hugging Face hub on 127.0.0.1, with the routes that reading takes.

A repository's name gives its access: private... and gated... need the token, and busy... is over
the rate limit. As on the hub, anyone can list a gated one.
"""

import json
import re
from hashlib import sha1
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit

TOKEN = "hf_not_a_real_token"

_API = re.compile(r"/api/(\w+/[^/]+/[^/]+)(?:/(revision|tree)/([^/]+)(?:/(.*))?)?")
_FILE = re.compile(r"/((?:datasets/)?[^/]+/[^/]+)/(resolve)/([^/]+)/(.*)")


class HubServer(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repos, self.commits = {}, {}  # the commit of each revision, and the files of each
        self.api_calls, self.downloads = [], []

    def upload(self, repo, folder, to="", revision="main"):
        """Commit a folder's files, as `hf upload` does, and return their URL."""
        revisions = self.repos.setdefault(repo, {})
        files = dict(self.commits.get(revisions.get("main"), {".gitattributes": b"*.bin lfs"}))
        for file in filter(Path.is_file, Path(folder).rglob("*")):
            files[Path(to, file.relative_to(folder)).as_posix()] = file.read_bytes()
        commit = sha1(repr((repo, files)).encode()).hexdigest()
        self.commits[commit] = files
        revisions |= {revision: commit, commit: commit}
        self.api_calls, self.downloads = [], []
        return f"hf://{repo}/{to}".rstrip("/")


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        url, hub = urlsplit(self.path), self.server
        match = _API.fullmatch(url.path) or _FILE.fullmatch(url.path)
        if not match:
            return self.answer(404)
        repo, route, revision, path = (unquote(part or "") for part in match.groups())
        repo = repo.removeprefix("models/")
        is_stranger = self.headers["Authorization"] != f"Bearer {TOKEN}"
        if route != "resolve":
            hub.api_calls.append(self.path)
        if "/busy" in repo:
            return self.answer(429)
        if repo not in hub.repos or ("/private" in repo and is_stranger):
            return self.answer(401, error="RepoNotFound")
        if not (commit := hub.repos[repo].get(revision or "main")):
            return self.answer(404, error="RevisionNotFound")
        if route == "tree":
            return self.tree(hub.commits[commit], path, "recursive=true" in url.query.lower())
        if route != "resolve":
            return self.answer(200, json.dumps({"id": repo, "sha": commit}).encode())
        if "/gated" in repo and is_stranger:
            return self.answer(401, error="GatedRepo")
        if (data := hub.commits[commit].get(path)) is None:
            return self.answer(404, error="EntryNotFound")
        if span := re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers["Range"] or ""):
            data = data[int(span[1]) : int(span[2] or len(data)) + 1]
        hub.downloads.append((path, len(data)))
        return self.answer(206 if span else 200, data)

    def tree(self, files, folder, recursive):
        entries = {}
        for path, data in files.items():
            for parent in map(str, Path(path).parents[:-1]):
                entries[parent] = {"type": "directory", "oid": "0", "size": 0}
            entries[path] = {"type": "file", "oid": sha1(data).hexdigest(), "size": len(data)}
        inside = re.escape(folder and f"{folder}/") + (".+" if recursive else "[^/]+")
        listed = [{"path": p, **entry} for p, entry in entries.items() if re.fullmatch(inside, p)]
        if not listed:
            return self.answer(404, error="EntryNotFound")
        return self.answer(200, json.dumps(listed).encode())

    def answer(self, status, body=b"", error=""):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("X-Error-Code", error)
        self.end_headers()
        self.wfile.write(body)
