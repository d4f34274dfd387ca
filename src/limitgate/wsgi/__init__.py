"""Rate limiting for WSGI apps: Flask, Django, Pyramid, Falcon and the rest."""

from limitgate.wsgi.middleware import RateLimitMiddleware

__all__ = ["RateLimitMiddleware"]
