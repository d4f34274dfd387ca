import types

import pytest
from django.test import override_settings

from tests.support import framework_adapters  # noqa: F401 (It configures Django.)


@pytest.fixture
def serve():
    """Makes URL patterns the site's, under extra settings."""
    overrides = []

    def enable(*patterns, **extra):
        urls = types.ModuleType("urls")
        urls.urlpatterns = list(patterns)
        overrides.append(override_settings(ROOT_URLCONF=urls, **extra))
        overrides[-1].enable()

    yield enable
    while overrides:
        overrides.pop().disable()
