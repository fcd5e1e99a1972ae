"""Tokens as PIN's identity service would issue them. A claim set to None is left out."""

import time

import jwt

SECRET = "a-secret-for-tests-only-" * 3
OPERATOR = "sample-operator"


def token(key=SECRET, algorithm="HS256", headers=None, **changes):
    claims = {
        "sub": OPERATOR,
        "aud": "talent-sync",
        "exp": int(time.time()) + 600,
        "permissions": ["identity.users.manage"],
        "scope_type": "Platform",
    }
    kept = {name: value for name, value in (claims | changes).items() if value is not None}
    return jwt.encode(kept, key, algorithm, headers)


def bearer(*arguments, **options):
    return {"Authorization": f"Bearer {token(*arguments, **options)}"}
