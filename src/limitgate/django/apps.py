from django.apps import AppConfig

from limitgate.django import isolation


class LimitgateConfig(AppConfig):
    """Listing "limitgate.django" in INSTALLED_APPS has `manage.py check` load its system check."""

    name = "limitgate.django"
    label = "limitgate"

    def ready(self) -> None:
        isolation.clear_before_each_test()
