"""Who may see the dashboard, which shows entities' ids. Probes and metrics show none, and are open."""

import base64
import hmac
from ipaddress import ip_address

from aiohttp import web

from graphtide.config.settings import WebSettings, reveal

HEADERS = {
    "Content-Security-Policy": "default-src 'self'; frame-ancestors 'none'; base-uri 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
    "Server": "graphtide",
}


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ip_address(host or "").is_loopback
    except ValueError:
        return False


def check_access(request: web.Request, settings: WebSettings) -> None:
    if token := reveal(settings.token):
        if not hmac.compare_digest(_offered_token(request), token.encode()):
            raise web.HTTPUnauthorized(
                text="Give the dashboard's token as the password, with any user name.",
                headers={"WWW-Authenticate": 'Basic realm="graphtide", charset="UTF-8"'},
            )
    # The name in the request counts too: a hostile site can point its own name at this machine.
    elif not (is_loopback(settings.host) and is_loopback(request.url.host)):
        raise web.HTTPForbidden(text="Off loopback the dashboard needs a token: set web.token.")


def refuse_other_sites(request: web.Request) -> None:
    """A browser adds the login to any site's call. It says where the call came from in one of two headers."""
    if site := request.headers.get("Sec-Fetch-Site"):
        is_ours = site in ("same-origin", "none")
    else:  # as over plain HTTP, off loopback. A program sends neither.
        origin = request.headers.get("Origin")
        is_ours = origin is None or origin.partition("://")[2] == request.host
    if not is_ours:
        raise web.HTTPForbidden(text="Other sites may not call this.")


def _offered_token(request: web.Request) -> bytes:
    scheme, _, value = request.headers.get("Authorization", "").partition(" ")
    try:
        return base64.b64decode(value).partition(b":")[2] if scheme.lower() == "basic" else value.encode()
    except ValueError:
        return b""
