"""A loopback web server that is an npm and a Python registry, each with one package."""

import contextlib
import io
import json
import tarfile
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

WHEEL = "greeter-1.0-py3-none-any.whl"


@contextlib.contextmanager
def site(pages, seen=None):
    """Serve `pages` (path to bytes), and note each request in `seen`."""

    class Handler(BaseHTTPRequestHandler):
        def answer(self):
            if seen is not None:
                seen.append(f"{self.command} {self.path}")
            page = pages.get(self.path.partition("?")[0])
            self.send_response(404 if page is None else 200)
            kind = {b"<": "text/html", b"{": "application/json"}.get((page or b"")[:1])
            self.send_header("Content-Type", kind or "application/octet-stream")
            self.send_header("Content-Length", str(len(page or b"")))
            self.end_headers()
            if self.command != "HEAD":
                self.wfile.write(page or b"")

        do_GET = do_HEAD = do_POST = answer

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@contextlib.contextmanager
def registry(on_install="true"):
    package = {
        "name": "greeter",
        "version": "1.0.0",
        "bin": {"greet": "index.js"},
        "scripts": {"postinstall": on_install},
    }
    tarball, wheel = io.BytesIO(), io.BytesIO()
    with tarfile.open(fileobj=tarball, mode="w:gz") as archive:
        script = "#!/usr/bin/env node\nconsole.log('hello', process.argv[2])"
        for name, text in {"package.json": json.dumps(package), "index.js": script}.items():
            entry = tarfile.TarInfo(f"package/{name}")
            entry.size = len(text)
            archive.addfile(entry, io.BytesIO(text.encode()))
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.writestr("greeter.py", "import sys\ndef main(): print('hello', sys.argv[1])")
        for name, text in {
            "METADATA": "Metadata-Version: 2.1\nName: greeter\nVersion: 1.0\n",
            "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
            "entry_points.txt": "[console_scripts]\ngreet = greeter:main\n",
            "RECORD": "",
        }.items():
            archive.writestr(f"greeter-1.0.dist-info/{name}", text)
    pages = {
        "/greeter.tgz": tarball.getvalue(),
        f"/{WHEEL}": wheel.getvalue(),
        "/simple/greeter/": f'<!doctype html><a href="/{WHEEL}">{WHEEL}</a>'.encode(),
    }
    with site(pages) as url:
        version = {**package, "dist": {"tarball": f"{url}/greeter.tgz"}}
        listing = {
            "name": "greeter",
            "dist-tags": {"latest": "1.0.0"},
            "versions": {"1.0.0": version},
        }
        pages["/greeter"] = json.dumps(listing).encode()
        yield url
