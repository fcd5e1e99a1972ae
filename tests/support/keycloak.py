"""Keycloak with the realm of deploy/keycloak, and nginx with the manual's own `location`."""

import os
import re
import secrets
import shutil
import subprocess
from pathlib import Path

import httpx

from devstack import jars, programs
from devstack.machine import HOST, free_port, is_listening
from devstack.process import Process
from tests.support.released import ROOT

PASSWORD = secrets.token_hex(12)


class Keycloak(Process):
    """Imports the realm as it is. The methods do what the manual asks of its administrator."""

    def __init__(self, folder):
        (archive,) = jars.class_path(Path(__file__).with_name("keycloak.txt"))
        subprocess.run(["tar", "-xzf", archive, "-C", folder, "--strip-components=1"], check=True)
        shutil.copytree(ROOT / "deploy/keycloak", folder / "data/import")
        port = free_port()
        self.url = f"http://{HOST}:{port}"
        self.issuer = f"{self.url}/realms/talent-sync"
        options = [f"--http-host={HOST}", f"--http-port={port}", "--cache=local", "--import-realm"]
        super().__init__(
            "Keycloak",
            [str(folder / "bin/kc.sh"), "start-dev", *options],
            folder / "keycloak.log",
            ready=lambda output: "Listening on" in output,
            env={
                **os.environ,
                "JAVA": programs.java(),
                "JAVA_OPTS": "-Xms256m -Xmx768m -XX:+UseSerialGC -XX:TieredStopAtLevel=1",
                "KC_BOOTSTRAP_ADMIN_USERNAME": "admin",
                "KC_BOOTSTRAP_ADMIN_PASSWORD": PASSWORD,
            },
        )

    def admin(self, method, path, body=None):
        form = {"grant_type": "password", "client_id": "admin-cli"}
        form |= {"username": "admin", "password": PASSWORD}
        url = f"{self.url}/realms/master/protocol/openid-connect/token"
        token = httpx.post(url, data=form, timeout=60).json()["access_token"]
        headers = {"Authorization": f"Bearer {token}"}
        url = f"{self.url}/admin/realms/talent-sync{path}"
        return httpx.request(method, url, json=body, headers=headers, timeout=60).raise_for_status()

    def set_client(self, **changes):
        """Change the console's client, and return its secret."""
        (client,) = self.admin("GET", "/clients?clientId=talent-sync").json()
        self.admin("PUT", f"/clients/{client['id']}", client | changes)
        return client["secret"]

    def add_user(self, name, group):
        """Add a user to a group, and return the user's id."""
        user = {"username": name, "firstName": name, "lastName": "Sample", "enabled": True}
        user |= {"email": f"{name}@pin.example", "emailVerified": True, "groups": [group]}
        user["credentials"] = [{"type": "password", "value": PASSWORD}]
        return self.admin("POST", "/users", user).headers["Location"].rpartition("/")[2]


class Nginx(Process):
    def __init__(self, folder, port, upstream):
        location = re.search(r"```nginx\n(.*?)```", (ROOT / "docs/sign-in.md").read_text(), re.S)[1]
        kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        (folder / "nginx.conf").write_text(f"""
            daemon off; master_process off; pid nginx.pid; error_log stderr;
            events {{}}
            http {{
                access_log off; {" ".join(f"{kind}_temp_path temp;" for kind in kinds)}
                server {{ listen {HOST}:{port}; {location.replace("http://127.0.0.1:8000", upstream)} }}
            }}
        """)
        program = shutil.which("nginx") or "/usr/sbin/nginx"
        command = [program, "-p", str(folder), "-c", "nginx.conf"]
        super().__init__("nginx", command, folder / "nginx.log", ready=lambda _: is_listening(port))
