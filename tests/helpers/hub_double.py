"""A fake Hugging Face Hub on loopback, for the real clients. It enforces tokens and private repos."""

import base64
import hashlib
import json
import re
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import yaml

WRITE_TOKEN, READ_TOKEN, SPARE_WRITE_TOKEN, STRANGER_TOKEN = "hf_write", "hf_read", "hf_spare", "hf_stranger"
FINE_READ_TOKEN, FINE_WRITE_TOKEN, SINGLE_REPO_TOKEN = "hf_fine_read", "hf_fine_write", "hf_single_repo"
TOKENS = {
    WRITE_TOKEN: ("lab", "write"),
    SPARE_WRITE_TOKEN: ("lab", "write"),
    READ_TOKEN: ("lab", "read"),
    STRANGER_TOKEN: ("stranger", "read"),
    FINE_READ_TOKEN: ("lab", "fineGrained"),
    FINE_WRITE_TOKEN: ("lab", "fineGrained"),
    SINGLE_REPO_TOKEN: ("lab", "fineGrained"),
}
SCOPES = {
    FINE_READ_TOKEN: {"lab": ["repo.content.read"]},
    FINE_WRITE_TOKEN: {"lab": ["repo.content.read", "repo.write"]},
    SINGLE_REPO_TOKEN: {"lab": ["discussion.write"], "lab/cells": ["repo.content.read", "repo.write"]},
}
"""The permissions of each fine-grained token, by user or repo."""
DATASET_ID_PATTERN = re.compile(r"([\w-]+/)?[\w.-]+", re.ASCII)
REPO_ID_PATTERN = r"(?P<name>[\w.-]+/[\w.-]+?)"
API_PATTERN = rf"/api/(?P<repo_type>model|dataset|space)s/{REPO_ID_PATTERN}"
WEB_PATTERN = rf"/(?:(?P<repo_type>dataset|space)s/)?{REPO_ID_PATTERN}"


class HttpError(Exception):
    def __init__(self, status, code="", body=None):
        self.status, self.code, self.body = status, code, body or {"error": code}


@dataclass
class Repo:
    private: bool
    hardware: str | None = None
    gated: bool = False
    secrets: dict = field(default_factory=dict)
    commits: dict = field(default_factory=lambda: {"0" * 40: {".gitattributes": b""}})

    @property
    def head(self):
        return list(self.commits)[-1]

    @property
    def files(self):
        return self.commits[self.head]

    def resolve_revision(self, revision):
        sha = self.head if revision in (None, "main") else revision
        if sha not in self.commits:
            raise HttpError(404, "RevisionNotFound")
        return sha, self.commits[sha]

    def commit(self, files):
        self.commits[hashlib.sha1(repr((self.head, files)).encode()).hexdigest()] = files


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repos, self.blobs, self.is_down = {}, {}, False
        self.errors_by_path = {}
        threading.Thread(target=self.serve_forever, daemon=True).start()


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def handle_request(self):
        if self.server.is_down:
            return
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        token = self.headers.get("Authorization", "").removeprefix("Bearer ")
        (self.user, self.role), self.scopes = TOKENS.get(token, (None, None)), SCOPES.get(token, {})
        self.status, self.response_headers = 200, {}
        path = unquote(urlsplit(self.path).path)
        try:
            if path in self.server.errors_by_path:
                raise self.server.errors_by_path[path]
            routes = (
                (re.fullmatch(pattern, path), handler)
                for methods, pattern, handler in ROUTES
                if self.command in methods
            )
            match, route_handler = next((route for route in routes if route[0]), (None, None))
            if not match:
                raise HttpError(404, "EntryNotFound")
            reply = route_handler(self, **match.groupdict())
        except HttpError as error:
            self.status, self.response_headers["X-Error-Code"], reply = error.status, error.code, error.body
        data = reply if isinstance(reply, bytes) else json.dumps(reply).encode()
        self.send_response(self.status)
        for name, value in {
            "Content-Length": len(data),
            "Content-Type": "application/json",
            **self.response_headers,
        }.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(data)

    do_GET = do_HEAD = do_POST = do_PUT = handle_request

    def check_owner(self, name):
        if not self.user:
            raise HttpError(401)
        namespace = name.partition("/")[0]
        permissions = self.scopes.get(namespace, []) + self.scopes.get(name, [])
        if namespace != self.user or not (self.role == "write" or "repo.write" in permissions):
            raise HttpError(403)

    def check_access(self, repo_type, name, write=None):
        if self.get_repo(repo_type, name, bool(write)).gated and not name.startswith(f"{self.user}/"):
            raise HttpError(403 if self.user else 401, "GatedRepo")
        return {}

    def validate_card(self):
        metadata = yaml.safe_load(json.loads(self.body)["content"].split("---\n")[1])
        dataset_ids = [
            result["dataset"]["type"]
            for model in metadata.get("model-index", [])
            for result in model["results"]
        ]
        if invalid_ids := [name for name in dataset_ids if not DATASET_ID_PATTERN.fullmatch(name)]:
            raise HttpError(400, body={"errors": [{"message": f"invalid dataset.type {invalid_ids}"}]})
        return {}

    def get_repo(self, repo_type, name, write=False):
        repo = self.server.repos.get((repo_type or "model", name))
        if not repo or (repo.private and not name.startswith(f"{self.user}/")):
            raise HttpError(404 if self.user else 401, "RepoNotFound")
        if write:
            self.check_owner(name)
        return repo

    def get_web_url(self, repo_type, name):
        return f"{self.server.url}/{'' if repo_type == 'model' else repo_type + 's/'}{name}"

    def get_identity(self):
        if not self.user:
            raise HttpError(401)
        scopes = [
            {"entity": {"type": "model" if "/" in name else "user", "name": name}, "permissions": permissions}
            for name, permissions in self.scopes.items()
        ]
        grants = {"fineGrained": {"global": [], "scoped": scopes}} if scopes else {}
        return {"name": self.user, "auth": {"accessToken": {"role": self.role} | grants}}

    def create_repo(self):
        request = json.loads(self.body)
        repo_type, name = request.get("type") or "model", f"{request['organization']}/{request['name']}"
        self.check_owner(name)
        self.status = 409 if (repo_type, name) in self.server.repos else 200
        self.server.repos.setdefault(
            (repo_type, name), Repo(request.get("visibility") == "private", request.get("hardware"))
        )
        return {"url": self.get_web_url(repo_type, name)}

    def get_repo_info(self, repo_type, name, revision):
        repo = self.get_repo(repo_type, name)
        sha, files = repo.resolve_revision(revision)
        return {
            "id": name,
            "sha": sha,
            "private": repo.private,
            "gated": repo.gated and "manual",
            "siblings": [{"rfilename": f} for f in files],
        }

    def list_tree(self, repo_type, name, revision, directory):
        files = self.get_repo(repo_type, name).resolve_revision(revision)[1]
        recursive, prefix = "recursive=true" in self.path.lower(), f"{directory}/" if directory else ""
        entries = {}
        for path in (path for path in files if path.startswith(prefix)):
            top, separator, _ = path.removeprefix(prefix).partition("/")
            if separator:
                entries[prefix + top] = {"type": "directory", "oid": "0"}
            if recursive or not separator:
                entries[path] = {"type": "file", "size": len(files[path]), "oid": compute_etag(files[path])}
        return [{"path": path, **entry} for path, entry in entries.items()]

    def download_file(self, repo_type, name, revision, path):
        self.check_access(repo_type, name)
        self.response_headers["X-Repo-Commit"], files = self.get_repo(repo_type, name).resolve_revision(
            revision
        )
        if path not in files:
            raise HttpError(404, "EntryNotFound")
        self.response_headers["ETag"] = f'"{compute_etag(files[path])}"'
        return files[path]

    def get_upload_modes(self, repo_type, name):
        self.get_repo(repo_type, name, write=True)
        paths = [file["path"] for file in json.loads(self.body)["files"]]
        modes = ["lfs" if path.endswith((".safetensors", ".parquet")) else "regular" for path in paths]
        return {
            "files": [
                {"path": p, "uploadMode": m, "shouldIgnore": False} for p, m in zip(paths, modes, strict=True)
            ]
        }

    def get_lfs_upload_urls(self, repo_type, name):
        self.get_repo(repo_type, name, write=True)
        objects = json.loads(self.body)["objects"]
        return {
            "objects": [
                o | {"actions": {"upload": {"href": f"{self.server.url}/blob/{o['oid']}"}}} for o in objects
            ]
        }

    def put_blob(self, oid):
        self.server.blobs[oid] = self.body
        return {}

    def create_commit(self, repo_type, name):
        repo = self.get_repo(repo_type, name, write=True)
        files = dict(repo.files)
        for line in map(json.loads, self.body.splitlines()):
            key, value = line["key"], line["value"]
            if key == "file":
                files[value["path"]] = base64.b64decode(value["content"])
            elif key == "lfsFile":
                files[value["path"]] = self.server.blobs[value["oid"]]
            elif key == "deletedFile":
                del files[value["path"]]
        repo.commit(files)
        return {
            "commitOid": repo.head,
            "commitUrl": f"{self.get_web_url(repo_type, name)}/commit/{repo.head}",
        }

    def set_secret(self, repo_type, name):
        request = json.loads(self.body)
        self.get_repo(repo_type, name, write=True).secrets[request["key"]] = request["value"]
        return {}

    def set_hardware(self, repo_type, name):
        self.get_repo(repo_type, name, write=True).hardware = json.loads(self.body)["flavor"]
        return {"stage": "BUILDING"}


def compute_etag(content):
    return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()


ROUTES = [
    ("GET", "/api/whoami-v2", Handler.get_identity),
    ("POST", "/api/repos/create", Handler.create_repo),
    ("POST", "/api/validate-yaml", Handler.validate_card),
    ("PUT", r"/blob/(?P<oid>\w+)", Handler.put_blob),
    ("GET", API_PATTERN + r"(?:/revision/(?P<revision>[^/]+))?", Handler.get_repo_info),
    ("GET", API_PATTERN + r"/tree/(?P<revision>[^/]+)(?:/(?P<directory>.+))?", Handler.list_tree),
    ("GET", API_PATTERN + "/auth-check(?P<write>/write)?", Handler.check_access),
    ("POST", API_PATTERN + "/preupload/main", Handler.get_upload_modes),
    ("POST", API_PATTERN + "/commit/main", Handler.create_commit),
    ("POST", API_PATTERN + "/secrets", Handler.set_secret),
    ("POST", API_PATTERN + "/hardware", Handler.set_hardware),
    ("POST", WEB_PATTERN + r"\.git/info/lfs/objects/batch", Handler.get_lfs_upload_urls),
    ("GET HEAD", WEB_PATTERN + r"/resolve/(?P<revision>[^/]+)/(?P<path>.+)", Handler.download_file),
]
