"""gunicorn --chdir examples -w 4 flask_app:app"""

from flask import Flask, request

from limitgate.flask import rate_limit
from limitgate.wsgi import RateLimitMiddleware

app = Flask(__name__)
app.wsgi_app = RateLimitMiddleware(app.wsgi_app, limit=100, window="1m")


@app.get("/search")
@rate_limit("5/minute")
def search():
    return {"results": []}


@app.post("/login")
@rate_limit("3 per 15 minutes", key=lambda request: request.form["user"], count=[401])
def log_in():
    return ("Welcome", 200) if request.form["password"] == "correct horse" else ("No", 401)
