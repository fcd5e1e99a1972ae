"""A real Kubernetes API server with no node, and a way to run a pod's container as a local process."""

import base64
import json
import os
import secrets
import shutil
import ssl
import subprocess
import sys
from pathlib import Path

import httpx
import yaml

from devstack.machine import HOST, cache_folder, free_port, is_listening, write_private
from devstack.process import Process
from devstack.roles import environment
from tests.support.released import ROOT

CHART = ROOT / "deploy/helm/talent-sync"


def program(name):
    found = shutil.which(name, path=cache_folder() / "kubernetes/bin") or shutil.which(name)
    assert found, f"{name} is not installed: see what `scripts/install --tests` says"
    return found


class Tools:
    """Runs helm and kubectl with a configuration of their own, so that they reach no other cluster."""

    def __init__(self, folder):
        self.folder, self.config = folder, folder / "kubeconfig"
        write_private(self.config, "")

    def run(self, name, *arguments, input=None, check=True):
        done = subprocess.run(
            [program(name), *map(str, arguments)],
            input=json.dumps(input),
            env={"HOME": str(self.folder), "KUBECONFIG": str(self.config)},
            capture_output=True,
            text=True,
            check=False,
        )
        assert not (check and done.returncode), done.stderr
        return done

    def render(self, values, chart=CHART):
        """Return the chart's objects, hooks included."""
        arguments = ("template", "talent-sync", chart, "--namespace", "production", "--values", "-")
        rendered = self.run("helm", *arguments, input=values).stdout
        return [each for each in yaml.safe_load_all(rendered) if each]


class Cluster(Tools):
    """Runs etcd and kube-apiserver on loopback. Use it in a `with` block."""

    def __init__(self, folder):
        super().__init__(folder)
        port, token = free_port(), secrets.token_hex(16)
        clients, peers = (f"http://{HOST}:{free_port()}" for _ in range(2))
        self._url, self._authority = f"https://{HOST}:{port}", folder / "tls/apiserver.crt"
        self._port, self._token = port, token
        write_private(folder / "tokens", f"{token},tests,tests,system:masters\n")
        subprocess.run(
            ["openssl", "genrsa", "-out", folder / "key"], capture_output=True, check=True
        )
        etcd = {
            "data-dir": folder / "etcd",
            "listen-client-urls": clients,
            "advertise-client-urls": clients,
            "listen-peer-urls": peers,
            "initial-advertise-peer-urls": peers,
            "initial-cluster": f"default={peers}",
        }
        server = {
            "etcd-servers": clients,
            "bind-address": HOST,
            "advertise-address": HOST,
            "secure-port": port,
            "cert-dir": folder / "tls",
            "token-auth-file": folder / "tokens",
            "authorization-mode": "RBAC",
            "service-account-issuer": self._url,
            "service-account-key-file": folder / "key",
            "service-account-signing-key-file": folder / "key",
            "service-cluster-ip-range": "10.0.0.0/24",
            "endpoint-reconciler-type": "none",
        }
        self._processes = [
            Process(
                name,
                [program(name), *(f"--{flag}={value}" for flag, value in flags.items())],
                folder / f"{name}.log",
                ready=ready,
                env={"PATH": os.defpath},
            )
            for name, flags, ready in [
                ("etcd", etcd, None),
                ("kube-apiserver", server, self._is_ready),
            ]
        ]
        cluster = {"server": self._url, "certificate-authority": str(self._authority)}
        config = {
            "clusters": [{"name": "local", "cluster": cluster}],
            "users": [{"name": "local", "user": {"token": token}}],
            "contexts": [{"name": "local", "context": {"cluster": "local", "user": "local"}}],
            "current-context": "local",
        }
        write_private(self.config, yaml.safe_dump(config))

    def _is_ready(self, _output):
        if not (is_listening(self._port) and self._authority.exists()):
            return False
        return httpx.get(
            f"{self._url}/readyz",
            headers={"Authorization": f"Bearer {self._token}"},
            verify=ssl.create_default_context(cafile=self._authority),
            trust_env=False,
            timeout=60,
        ).is_success

    def __enter__(self):
        for process in self._processes:
            process.start()
        return self

    def __exit__(self, *_):
        for process in self._processes:
            process.kill()

    def create(self, *objects, options=()):
        """Create the objects. A warning is an error."""
        given = {"apiVersion": "v1", "kind": "List", "items": objects}
        arguments = ("create", "--filename", "-", "--warnings-as-errors", "--validate=strict")
        self.run("kubectl", *arguments, *options, input=given)

    def get(self, kinds, namespace):
        found = self.run("kubectl", "get", kinds, "--namespace", namespace, "--output", "json")
        return json.loads(found.stdout)["items"]


def pod_of(workload):
    """Return the pod template of a Deployment, a Job or a CronJob."""
    spec = workload["spec"]
    return spec.get("jobTemplate", workload)["spec"]["template"]


class LocalPod(Process):
    """Runs a pod's command with its variables and volumes, which become folders under `folder`.

    It departs from the pod only by listening on a free port of loopback.
    """

    def __init__(self, pod, secrets_by_name, folder):
        [self.container] = pod["spec"]["containers"]
        name = self.container["name"]
        volumes = {each["name"]: each for each in pod["spec"]["volumes"]}
        self.root = folder / name
        mounts = {
            each["mountPath"]: volumes[each["name"]] for each in self.container["volumeMounts"]
        }
        for path, volume in mounts.items():
            _mount(self.root / path.lstrip("/"), volume, secrets_by_name)
        given = {each["name"]: each.get("value", "") for each in self.container["env"]}
        variables = {
            key: f"{self.root}{value}" if value in mounts else value for key, value in given.items()
        }
        self.port = free_port() if name in ("api", "flower") else None
        self._port_option = ["--port", str(self.port)] if self.port else []
        self._env = environment(variables | {"TMPDIR": f"{self.root}/tmp", "HOME": str(self.root)})
        command = self._local([*self.container["command"], *self.container["args"]])
        super().__init__(name, command, self.root / "log", env=self._env)

    def _local(self, command):
        executable = str(Path(sys.executable).with_name(command[0]))
        arguments = [HOST if each == "0.0.0.0" else each for each in command[1:]]
        return [executable, *arguments, *self._port_option]

    def passes(self, kind):
        """Run the container's probe of that kind once."""
        probe = self.container[kind]
        if "exec" in probe:
            command = self._local(probe["exec"]["command"])
            done = subprocess.run(command, env=self._env, capture_output=True, check=False)
            return done.returncode == 0
        [port] = self.container["ports"]
        assert (probe["httpGet"]["port"], port["containerPort"]) == (port["name"], 8000)
        url = f"http://{HOST}:{self.port}{probe['httpGet']['path']}"
        return is_listening(self.port) and httpx.get(url, timeout=60).is_success


def _mount(folder, volume, secrets_by_name):
    """Lay a volume out as the kubelet does: each key is a link into a hidden folder."""
    folder.mkdir(parents=True)
    names = [each["secret"]["name"] for each in volume.get("projected", {}).get("sources", [])]
    names += [volume["secret"]["secretName"]] if "secret" in volume else []
    files = {key: text for name in names for key, text in secrets_by_name[name]["data"].items()}
    for key, text in files.items():
        write_private(folder / "..data" / key, base64.b64decode(text).decode())
        (folder / key).symlink_to(f"..data/{key}")
