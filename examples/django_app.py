"""gunicorn --chdir examples -w 4 django_app:app"""

from django.conf import settings
from django.core.wsgi import get_wsgi_application
from django.http import JsonResponse
from django.urls import path

from limitgate.django import rate_limit

settings.configure(
    ROOT_URLCONF=__name__,
    ALLOWED_HOSTS=["127.0.0.1", "localhost"],
    INSTALLED_APPS=["limitgate.django"],
    MIDDLEWARE=["limitgate.django.RateLimitMiddleware"],
    LIMITGATE={"limit": 100, "window": "1m"},
)


@rate_limit("5/minute")
def search(request):
    return JsonResponse({"results": []})


urlpatterns = [path("search", search)]
app = get_wsgi_application()
