"""An authority and one certificate for the peers' servers and clients, with the kind of key that Cauce makes."""

from pathlib import Path
from typing import NamedTuple

from .process import output_of


class Certificates(NamedTuple):
    ca: Path
    cert: Path
    key: Path


def issue(folder: Path) -> Certificates:
    ca, ca_key, cert, key = (folder / f"{name}.pem" for name in ("ca", "ca-key", "cert", "key"))
    request = ("openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-days", 2)
    output_of(*request, "-subj", "/CN=authority", "-keyout", ca_key, "-out", ca)
    extensions = ("-addext", "subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=CA:FALSE")
    output_of(*request, "-subj", "/CN=bench", "-keyout", key, "-out", cert, "-CA", ca, "-CAkey", ca_key, *extensions)
    return Certificates(ca, cert, key)
