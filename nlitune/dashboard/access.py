"""Who may change studies: whoever has the token that the command printed. Anyone may read."""

import ipaddress
import re
import secrets
from collections.abc import Iterable
from urllib.parse import quote, urlencode
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

import bottle

_READS = ("GET", "HEAD", "OPTIONS")
_REFUSAL = "nlitune.refusal"


def is_local(host: str | None) -> bool:
    """Whether a name or an address can only mean this machine."""
    try:
        return ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return (host or "").lower() == "localhost"


def guarded(app: WSGIApplication, token: str | None) -> WSGIApplication:
    """Let reads through, and the changes that carry `token`. With None, nothing changes."""

    def guard(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        request = bottle.BaseRequest(environ)
        environ[_REFUSAL] = reason = _refusal(request, token)
        if request.method not in _READS and reason:
            # The form that optuna-dashboard's pages display.
            answer = bottle.HTTPResponse(bottle.json_dumps({"reason": reason}), 403)
            answer.content_type = "application/json"
        elif request.method in _READS and _is(token, request.query.token):
            answer = _trade_for_cookie(request)
        else:
            return app(environ, start_response)
        start_response(answer.status_line, answer.headerlist)
        return [answer.body.encode()]

    return guard


def refusal() -> str:
    """Why the visitor who is being answered may change nothing; empty if they may."""
    return str(bottle.request.environ[_REFUSAL])


def _refusal(request: bottle.BaseRequest, token: str | None) -> str:
    if token is None:
        return "This dashboard is read-only. Restart it with --allow-writes."
    # A page on another port of this machine can make the browser send the cookie.
    is_foreign = request.get_header("Sec-Fetch-Site", "none") not in ("none", "same-origin")
    if is_foreign and request.method not in _READS:
        return "Another site's page may not change studies."
    header = request.get_header("Authorization", "").removeprefix("token ")
    given = (request.query.token, header, request.get_cookie(_cookie(request), ""))
    if any(_is(token, each) for each in given):
        return ""
    return "To change studies, open the address with the token that nlitune dashboard printed."


def _is(token: str | None, given: str) -> bool:
    return token is not None and secrets.compare_digest(token.encode(), given.encode())


def _cookie(request: bottle.BaseRequest) -> str:
    """A name for each port, because a browser keeps one set of cookies for all of a host's."""
    return "nlitune-" + re.sub(r"\W", "-", request.get_header("Host", ""), flags=re.ASCII)


def _trade_for_cookie(request: bottle.BaseRequest) -> bottle.HTTPResponse:
    """The token leaves the address, so that a link that is copied from there only reads."""
    rest = urlencode([pair for pair in request.query.allitems() if pair[0] != "token"])
    answer = bottle.HTTPResponse("", 303, Location=quote(request.path) + (rest and f"?{rest}"))
    answer.set_cookie(
        _cookie(request), request.query.token, path="/", httponly=True, samesite="lax"
    )
    return answer
