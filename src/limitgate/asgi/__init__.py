"""Rate limiting for ASGI apps: Starlette, FastAPI, Quart, Litestar, Django and the rest."""

from limitgate.asgi.middleware import RateLimitMiddleware

__all__ = ["RateLimitMiddleware"]
