"""An app on a real server, whose workers the tests recycle, kill and reload."""

import http.client
import json
import os
import sys
from pathlib import Path

from tests.support.servers import Process, fetch, free_port, wait_until

#: Has a limit of 5 of each kind, at each of `TARGETS`.
FLASK = """
import os
from flask import Flask
from limitgate import Limiter
from limitgate.flask import rate_limit
from limitgate.wsgi import RateLimitMiddleware

app = Flask(__name__)
app.wsgi_app = RateLimitMiddleware(app.wsgi_app, limit=5, window="1h", path="/middleware")
limiter = Limiter("5/hour")
app.add_url_rule("/about", "about", lambda: {"pid": os.getpid(), "release": RELEASE})
app.add_url_rule("/middleware", "middleware", lambda: "ok")

@app.get("/route")
@rate_limit("5/hour")
def route():
    return "ok"

@app.get("/code")
def code():
    return "", 200 if limiter.hit("k") else 429

@app.get("/handler")
def handler():
    # More code.
    return "", 200 if Limiter("5/hour").hit("k") else 429
"""
FASTAPI = """
import os
from fastapi import Depends, FastAPI, Response
from limitgate import Limiter
from limitgate.asgi import RateLimitMiddleware
from limitgate.fastapi import RateLimit

app = FastAPI()
app.add_middleware(RateLimitMiddleware, limit=5, window="1h", path="/middleware")
limiter = Limiter("5/hour")
app.get("/about")(lambda: {"pid": os.getpid(), "release": RELEASE})
app.get("/middleware")(lambda: "ok")
app.get("/route", dependencies=[Depends(RateLimit("5/hour"))])(lambda: "ok")
app.get("/code")(lambda: Response(status_code=200 if limiter.hit("k") else 429))

@app.get("/handler")
async def handler():
    # More code.
    return Response(status_code=200 if Limiter("5/hour").hit("k") else 429)
"""
ON_FILE = """
import os
from flask import Flask
from limitgate import Limiter

app, limiter = Flask(__name__), Limiter.from_file("p.json")
app.add_url_rule("/about", "about", lambda: {"pid": os.getpid(), "release": RELEASE})
app.add_url_rule("/", "index", lambda: ("", 200 if limiter.hit("k") else 429))
"""

TARGETS = ["/middleware", "/route", "/code", "/handler"]


class Server(Process):
    """Serves `source` as app.py. Its `/about` gives the worker's pid, and `RELEASE`."""

    def __init__(self, directory, source, command, **options):
        self.file, self.source, self.release = directory / "app.py", source, 0
        self.deploy()
        port = free_port()
        program, *words = command.format(port=port).split()
        env = {"PYTHONDONTWRITEBYTECODE": "1", **options.pop("env", {})}
        program = Path(sys.executable).with_name(program)
        super().__init__(program, *words, port=port, cwd=directory, env=env, **options)

    def deploy(self):
        """Write the next release, in which every line has moved."""
        self.release += 1
        moved = self.source.replace("# More code.", "; ".join(["os.getpid()"] * self.release))
        draft = self.file.with_suffix(".new")
        draft.write_text(f"RELEASE = {self.release}\n" * self.release + moved)
        os.utime(draft, (now := draft.stat().st_mtime + 2 * self.release, now))
        draft.replace(self.file)

    def about(self):
        """Empty while no worker answers."""
        try:
            return json.loads(fetch(self.port, "/about").body)
        except (OSError, http.client.HTTPException, ValueError):
            return {}

    def wait_for_release(self):
        def is_served():
            return all(self.about().get("release") == self.release for _ in range(8))

        wait_until(is_served, 60, f"release {self.release}")

    def passed(self, target, count):
        statuses = [fetch(self.port, target).status for _ in range(count)]
        assert set(statuses) <= {200, 429}
        return statuses.count(200)
