"""A stand-in for Confluent's schema registry: the part of its REST interface that serialisers use."""

import base64
import json
import threading
import uuid
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

from confluent_kafka.schema_registry import SchemaRegistryClient

USER_INFO = "ann:registry-secret"


def missing(code):
    return 404, {"error_code": code, "message": "not found"}


class Registry:
    def start(self):
        self.schemas, self.subjects, self.is_down = [], {}, False
        self.server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.server.registry = self
        threading.Thread(target=self.server.serve_forever, args=[0.01], daemon=True).start()
        self.url = f"http://127.0.0.1:{self.server.server_port}"
        self.client = SchemaRegistryClient({"url": self.url, "basic.auth.user.info": USER_INFO})

    def stop(self):
        self.server.shutdown()
        self.server.server_close()

    @contextmanager
    def stalled(self):
        self.is_down = True
        yield
        self.is_down = False

    def format(self, name, side=""):
        return {f"{side}format": name, f"{side}{name}.url": self.url, f"{side}{name}.basic-auth.user-info": USER_INFO}

    def found(self, id, subject=None):
        version = {"subject": subject, "version": self.subjects[subject].index(id) + 1} if subject else {}
        return 200, self.schemas[id - 1] | {"id": id, "guid": str(uuid.UUID(int=id))} | version

    def answer(self, path, body):
        schema = body and {key: body[key] for key in ["schema", "schemaType", "references"] if body.get(key)}
        match path:
            case ["schemas", "ids" | "guids" as kind, name]:
                id = int(name) if kind == "ids" else uuid.UUID(name).int
                return self.found(id) if 0 < id <= len(self.schemas) else missing(40403)
            case ["subjects", subject, "versions"] if schema:
                self.schemas += [schema] * (schema not in self.schemas)
                id, versions = self.schemas.index(schema) + 1, self.subjects.setdefault(subject, [])
                versions += [id] * (id not in versions)
                return self.found(id, subject)
            case ["subjects", subject, *_] if subject not in self.subjects:
                return missing(40401)
            case ["subjects", subject]:
                ids = [id for id in self.subjects[subject] if self.schemas[id - 1] == schema]
                return self.found(ids[0], subject) if ids else missing(40403)
            case ["subjects", subject, "versions", version]:
                return self.found(self.subjects[subject][-1 if version == "latest" else int(version) - 1], subject)
        return missing(404)


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        registry, body = self.server.registry, self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if registry.is_down:
            status, answer = 503, {}
        elif self.headers.get("Authorization") != f"Basic {base64.b64encode(USER_INFO.encode()).decode()}":
            status, answer = 401, {"error_code": 401, "message": "Unauthorized"}
        else:
            path = [unquote(part) for part in urlsplit(self.path).path.strip("/").split("/")]
            status, answer = registry.answer(path, json.loads(body or "null"))
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())

    do_POST = do_GET

    def log_message(self, *_):
        pass
