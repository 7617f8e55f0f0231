"""Who may change studies. optuna-dashboard has no login, so any visitor could delete one."""

import ipaddress
import json
from collections.abc import Iterable
from urllib.parse import urlsplit
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

_READS = ("GET", "HEAD", "OPTIONS")


def is_local(host: str | None) -> bool:
    """Whether a name or an address can only mean this machine."""
    try:
        return ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return (host or "").lower() == "localhost"


def guarded(app: WSGIApplication, *, host: str, writable: bool | None) -> WSGIApplication:
    """Let reads through, and changes if `writable`; by default, only on localhost."""

    def guard(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        if environ["REQUEST_METHOD"] in _READS or not (reason := _refusal(environ, host, writable)):
            return app(environ, start_response)
        start_response("403 Forbidden", [("Content-Type", "application/json")])
        return [json.dumps({"reason": reason}).encode()]  # the form that its pages display

    return guard


def _refusal(environ: WSGIEnvironment, host: str, writable: bool | None) -> str:
    # A page on another site can make the user's browser send a request to localhost.
    if environ.get("HTTP_SEC_FETCH_SITE", "none") not in ("none", "same-origin"):
        return "Another site's page may not change studies."
    if writable is None:
        # The Host header differs when a proxy, or another site's name, leads to localhost.
        writable = is_local(host) and is_local(_name_in(environ.get("HTTP_HOST", host)))
    return "" if writable else "This dashboard is read-only. Restart it with --allow-writes."


def _name_in(header: str) -> str | None:
    try:
        return urlsplit(f"//{header}").hostname
    except ValueError:
        return None
