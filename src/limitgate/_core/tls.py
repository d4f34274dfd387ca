"""TLS toward Redis and backends."""

import ssl


def client_context(ca_file: str | None) -> ssl.SSLContext:
    """Trusts the system's authorities, or else only those in `ca_file`."""
    context = ssl.create_default_context(cafile=ca_file)
    if ca_file:  # From Python 3.13 on, this refuses private authorities such as Memorystore's.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context
