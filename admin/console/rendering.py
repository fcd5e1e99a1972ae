"""Renders templates into responses. Jinja escapes every value, and the browser may load only our files."""

import re
from datetime import UTC, datetime
from urllib.parse import quote, unquote
from uuid import uuid4

from fastapi import Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from admin.actions import display
from admin.actions.explanations import CAUSES
from admin.api.problems import problem
from admin.console import browser
from runtime.settings import Admin

ROWS = 50

_NOTICE_COOKIE = "talent_sync_notice"
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; "
        "connect-src 'self'; form-action 'self'; frame-ancestors 'none'; base-uri 'none'"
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
    "ago": lambda moment: f"{display.duration((datetime.now(UTC) - moment).total_seconds())} ago",
    "number": "{:,}".format,
    "counted": display.counted,
    "duration": display.duration,
    "in_brief": display.in_brief,
    "label": display.label,
    "utc": "{:%Y-%m-%d %H:%M:%S} UTC".format,
    "with_code": lambda text: Markup(re.sub("`([^`]+)`", r"<code>\1</code>", str(escape(text)))),
}
_templates.globals |= {
    "causes": CAUSES,
    "nouns": display.NOUNS,
    "queries": display.QUERIES,
    "new_id": uuid4,
}


def render(request: Request, template: str, status: int = 200, /, **values: object) -> Response:
    """Render a page with the values that every page needs, and show any pending notice once."""
    notice = unquote(request.cookies.get(_NOTICE_COOKIE, ""))
    sealed = request.query_params.get("q")  # The encrypted search that led to this page.
    caller = getattr(request.state, "caller", None)
    page = _templates.get_template(f"{template}.html").render(
        path=request.url.path,
        operator=caller and caller.subject,
        can_sign_out=hasattr(request.state, "can_sign_out"),
        csrf=caller and browser.csrf_token(request),
        sealed=sealed,
        query=(caller and sealed and browser.decrypt(request, sealed)) or "",
        flower_url=Admin.load().flower_url,
        notice=notice,
        **values,
    )
    response = HTMLResponse(page.encode(errors="backslashreplace"), status, _HEADERS)
    if caller:
        browser.store_secret(request, response)
    if notice:
        response.delete_cookie(_NOTICE_COOKIE)
    return response


def render_problem(request: Request, error: Exception) -> Response:
    found = problem(error)
    return render(request, "problem", found.status, problem=found)


def redirect(path: str, notice: str | None = None) -> Response:
    """Redirect to `path`, which then shows the notice once.

    The notice travels in a cookie. If it were in the URL, any link could put words on our page.
    """
    response = RedirectResponse(path, 303)
    if notice:
        response.set_cookie(_NOTICE_COOKIE, quote(notice), max_age=60, httponly=True)
    return response
