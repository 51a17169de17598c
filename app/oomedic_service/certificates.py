"""One setting for a private certificate authority, where each client has a variable of its own."""

import os
import ssl

from oomedic.errors import InputError

_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE")


def ca_bundle() -> str | None:
    """Returns the file of trusted certificates that the environment names."""
    return next(filter(None, map(os.environ.get, _VARIABLES)), None)


def tls_verification() -> ssl.SSLContext | bool:
    """Returns httpx's `verify`."""
    try:
        return ssl.create_default_context(cafile=bundle) if (bundle := ca_bundle()) else True
    except OSError as error:
        raise InputError(f"{' or '.join(_VARIABLES)} names no certificates: {error}") from None
