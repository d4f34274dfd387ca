from django.apps import AppConfig


class LimitgateConfig(AppConfig):
    """Listing "limitgate.django" in INSTALLED_APPS has `manage.py check` load its system check."""

    name = "limitgate.django"
    label = "limitgate"
