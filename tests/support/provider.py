"""A stand-in for an OpenID Connect provider, for the faults that a real one will not show on demand."""

import base64
import hashlib
import json
import secrets
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

from cryptography.hazmat.primitives.asymmetric import ec
from jwt.algorithms import ECAlgorithm

from tests.support.credentials import token
from tests.support.processes import serving

CLIENT, CLIENT_SECRET = "console", "the-client-secret"


class Provider(ThreadingHTTPServer):
    """Demands PKCE and the client's secret, and accepts each code and refresh token only once."""

    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.issuer = f"http://127.0.0.1:{self.server_port}/{secrets.token_hex(4)}"
        self.claims, self.id_claims, self.lifetime = {}, {}, 3_600
        self.client, self.method = CLIENT, "client_secret_basic"
        self.fault = None  # A status and a body, which replace every answer.
        self.answering = threading.Event()
        self.answering.set()
        self.asked, self.codes, self.refresh_tokens = [], {}, set()
        self.rotate_key()

    def rotate_key(self):
        self.key, self.kid = ec.generate_private_key(ec.SECP256R1()), secrets.token_hex(4)

    def token(self, **claims):
        usual = {"iss": self.issuer, "exp": int(time.time()) + self.lifetime}
        return token(
            self.key, "ES256", self.kid and {"kid": self.kid}, **usual | self.claims | claims
        )

    def bearer(self, **claims):
        return {"Authorization": f"Bearer {self.token(**claims)}"}

    def approve(self, url):
        """Play the person who signs in at this URL, and return the query for the callback."""
        asked, code = dict(parse_qsl(urlsplit(url).query)), secrets.token_hex(8)
        self.codes[code] = asked
        return {"code": code, "state": asked["state"]}

    def answer(self, name, form, authorization):
        if name == "openid-configuration":
            names = ("authorization", "token", "revocation", "end_session")
            endpoints = {f"{each}_endpoint": f"{self.issuer}/{each}" for each in names}
            endpoints["token_endpoint_auth_methods_supported"] = [self.method]
            return 200, endpoints | {"issuer": self.issuer, "jwks_uri": f"{self.issuer}/keys"}
        if name == "keys":
            key = ECAlgorithm.to_jwk(self.key.public_key(), as_dict=True)
            return 200, {"keys": [key | {"kid": self.kid or "the-only-one"}]}
        given = {
            "client_secret_basic": base64.b64decode((authorization or "")[6:]).decode(),
            "client_secret_post": f"{form.get('client_id')}:{form.get('client_secret')}",
        }
        if given[self.method] != f"{self.client}:{CLIENT_SECRET}":
            return 401, {"error": "invalid_client"}
        if name == "revocation":
            self.refresh_tokens.discard(form["token"])
            return 200, {}
        return self._grant(form)

    def _grant(self, form):
        digest = hashlib.sha256(form.get("code_verifier", "").encode()).digest()
        asked, granted = self.codes.pop(form.get("code"), {}), {}
        if asked.get("code_challenge") == base64.urlsafe_b64encode(digest).decode().rstrip("="):
            claims = {"aud": self.client, "nonce": asked["nonce"]} | self.id_claims
            granted["id_token"] = self.token(**claims)
        elif form.get("refresh_token") in self.refresh_tokens:
            self.refresh_tokens.remove(form["refresh_token"])
            granted["id_token"] = self.token(aud=self.client)  # With no nonce, as Keycloak's.
        else:
            return 400, {"error": "invalid_grant"}
        self.refresh_tokens.add(refresh_token := secrets.token_hex(8))
        return 200, granted | {"access_token": self.token(), "refresh_token": refresh_token}


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        form = dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"] or 0)).decode()))
        self.server.asked.append(name := self.path.rpartition("/")[2])
        self.server.answering.wait()
        answer = self.server.fault or self.server.answer(name, form, self.headers["Authorization"])
        status, body = answer
        with suppress(OSError):  # The caller may have given up.
            self.send_response(status)
            self.end_headers()
            self.wfile.write(body if isinstance(body, bytes) else json.dumps(body).encode())

    do_POST = do_GET

    def log_message(self, *_):
        pass


@contextmanager
def running_provider():
    with serving(Provider()) as server:
        try:
            yield server
        finally:
            server.answering.set()
