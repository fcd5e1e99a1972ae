"""Every route at every level of access, and every link and form that each level is shown."""

import re
from html import unescape
from urllib.parse import urljoin, urlsplit

import pytest
from fastapi.routing import iter_route_contexts
from fastapi.testclient import TestClient

from admin.api.app import create_app
from admin.permissions import PERMISSIONS, Level, level_of
from tests.integration.common import hidden_field
from tests.support import builders as b
from tests.support.credentials import bearer, token

# This list is the review of who may do what. A route that is not on it must need READ or more to
# GET, and MANAGE for anything else.
LESSER = {
    "GET /livez": Level.OPEN,
    "GET /healthz": Level.OPEN,
    "GET /metrics": Level.OPEN,
    "GET /sign-in": Level.OPEN,
    "POST /sign-in": Level.OPEN,
    "GET /sign-in/provider": Level.OPEN,
    "GET /sign-in/callback": Level.OPEN,
    "POST /sign-out": Level.TOKEN,
    "POST /api/v1/news/signatures": Level.TOKEN,
    "POST /api/v1/aggregates/search": Level.READ,
    "POST /search": Level.READ,
    "POST /api/v1/aggregates/{}/{}/reveal": Level.CARE,
    "POST /aggregates/{}/{}": Level.CARE,
    "POST /api/v1/conflicts/{}/take-number": Level.CARE,
    "POST /do/take-number": Level.CARE,
}
FILES = {"/openapi.json", "/static"}  # These are the same for everyone, and hold no data.
ROOT = "/ops/talent-sync"


def declared_levels(app):
    """Map each route of the app to its level. `level_of` raises for a route that declares none."""
    return {
        f"{method} {re.sub(r'{[^}]*}', '{}', route.path)}": level_of(route.endpoint)
        for route in iter_route_contexts(app.routes)
        if route.path not in FILES
        for method in route.methods
    }


def headers_at(level):
    permissions = [PERMISSIONS.get(level, "news.posts.read")]
    return {} if level == Level.OPEN else bearer(permissions=permissions)


def test_only_the_listed_routes_are_open_to_lesser_levels(stranger):
    lesser = {
        route: level
        for route, level in declared_levels(stranger.app).items()
        if level < (Level.READ if route.startswith("GET") else Level.MANAGE)
    }
    assert lesser == LESSER


def test_a_route_that_declares_no_level_is_noticed(stranger):
    stranger.app.get("/forgotten")(lambda: None)
    with pytest.raises(TypeError, match="declares no level"):
        declared_levels(stranger.app)


@pytest.mark.parametrize("level", Level)
def test_every_route_admits_its_level_and_refuses_those_below(stranger, level):
    headers = headers_at(level)
    csrf = re.search(r'name="csrf" value="(\w+)"|$', stranger.get("/", headers=headers).text)[1]
    routes = declared_levels(stranger.app)
    routes["POST /sign-out"] = routes.pop("POST /sign-out")  # Last, since it ends the forms.
    for route, needed in routes.items():
        if " /sign-in" in route or (route == "POST /sign-out" and not csrf):
            continue  # Signing in checks its own input, and signing out needs a page's form.
        method, path = route.replace("{}", "1").split()
        answer = stranger.request(method, path, headers=headers, data={"csrf": csrf})
        if level >= needed:
            assert answer.status_code not in (401, 403, 500), route
        elif level > Level.OPEN:
            assert answer.status_code == 403, route
            assert PERMISSIONS[needed] in answer.text, route
        elif path.startswith("/api/"):
            assert answer.status_code == 401, route
        else:
            assert answer.headers["Location"].startswith("/sign-in"), route


@pytest.mark.parametrize("level", PERMISSIONS)
def test_under_a_path_each_level_is_shown_only_what_works_for_it(
    stranger, setting, conflict, level
):
    """Follow every link and script, and send every form empty, which asks for nothing to be done."""
    setting("PUBLIC_URL", f"http://testserver{ROOT}/")
    client = TestClient(create_app())
    first = client.post(f"{ROOT}/sign-in", data={"token": token(permissions=PERMISSIONS[level])})
    csrf = hidden_field("csrf", first.text)
    seen, queue = set(), [("GET", f"{ROOT}/"), ("GET", f"{ROOT}/aggregates/User/{b.USER}")]
    while queue:
        method, address = queue.pop()
        shape = (method, re.sub(r"\d+|(?<==)[^&]+", "", address))
        if shape in seen or address.endswith("/sign-out"):
            continue
        seen.add(shape)
        answer = client.request(method, address, data={"csrf": csrf})
        assert address.startswith(f"{ROOT}/") and answer.url.path.startswith(f"{ROOT}/"), address
        assert answer.status_code not in (401, 403, 405, 500), (method, address)
        assert "no page at this address" not in answer.text, address
        for tag in re.findall(r"<(?:a|link|script|img|form)\b[^>]*>", answer.text):
            for found in re.findall(r'(?:href|src|action)="([^"]*)"', tag):
                target = urlsplit(urljoin(str(answer.url), unescape(found)))
                where = f"{target.path}?{target.query}".rstrip("?")
                queue.append(("POST" if 'method="post"' in tag else "GET", where))

    shown = " ".join(f"{method} {address.removeprefix(ROOT)}" for method, address in seen)
    assert "GET /static/console.js" in shown
    assert ("POST /aggregates/User" in shown) == (level >= Level.CARE)
    assert ("erase" in shown) == (level == Level.MANAGE)
    assert {cookie.path for cookie in client.cookies.jar} == {ROOT}


def test_a_proxy_may_keep_the_path_or_strip_it(stranger, setting):
    setting("PUBLIC_URL", f"https://ops.example{ROOT}")
    client = TestClient(create_app(), headers=bearer())
    for path in ("/", "/static/console.css", "/api/v1/status", "/healthz"):
        assert [client.get(root + path).status_code for root in ("", ROOT)] == [200, 200], path
    assert f'href="{ROOT}/static/console.css"' in client.get(ROOT).text
    assert [client.get(root + "/metrics").status_code for root in ("", ROOT)] == [200, 404]
    assert client.get("/openapi.json").json()["servers"] == [{"url": ROOT}]
