"""Templates to responses. Jinja escapes every value, and the browser is told to trust no other."""

from datetime import UTC, datetime
from urllib.parse import quote, unquote

from fastapi import Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse
from jinja2 import Environment, PackageLoader, StrictUndefined

from admin.actions import words
from runtime.settings import Admin

BROWSER_COOKIE = "talent_sync_browser"
_NOTICE_COOKIE = "talent_sync_notice"
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; "
        "form-action 'self'; frame-ancestors 'none'; base-uri 'none'"
    ),
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}

_templates = Environment(
    loader=PackageLoader("admin.console"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters |= {
    "ago": lambda moment: f"{words.duration((datetime.now(UTC) - moment).total_seconds())} ago",
    "number": "{:,}".format,
    "counted": words.counted,
    "duration": words.duration,
    "in_brief": words.in_brief,
}


def render(request: Request, template: str, status: int = 200, /, **values: object) -> Response:
    notice = unquote(request.cookies.get(_NOTICE_COOKIE, ""))
    page = _templates.get_template(f"{template}.html").render(
        path=request.url.path,
        caller=getattr(request.state, "caller", None),
        csrf=getattr(request.state, "csrf", None),
        flower_url=Admin.load().flower_url,
        notice=notice,
        **values,
    )
    response = HTMLResponse(page.encode(errors="backslashreplace"), status, _HEADERS)
    if (secret := getattr(request.state, "secret", None)) and BROWSER_COOKIE not in request.cookies:
        response.set_cookie(BROWSER_COOKIE, secret, httponly=True)
    if notice:
        response.delete_cookie(_NOTICE_COOKIE)
    return response


def redirect(path: str, notice: str | None = None) -> Response:
    """The next page shows the notice, once. In the URL, any link could put words on that page."""
    response = RedirectResponse(path, 303)
    if notice:
        response.set_cookie(_NOTICE_COOKIE, quote(notice), max_age=60, httponly=True)
    return response
