"""The Helm chart, on a real API server. It has no node, so the containers run as local processes."""

import json
import re
import tomllib
from http.server import BaseHTTPRequestHandler, HTTPServer

import httpx
import pytest
import yaml

from admin.api.app import CONSOLE, create_app
from devstack.roles import ROLES, variables
from runtime.settings import Topics
from tests.interop.test_alerts import CASES, RULES, assert_firing, beside_staging
from tests.support import builders as b
from tests.support.kubernetes import CHART, Cluster, LocalPod, Tools, pod_of
from tests.support.processes import serving
from tests.support.released import ROOT
from tests.support.waiting import wait_for

slow = pytest.mark.slow

LEAST = {"image": {"repository": "talent-sync"}, "existingSecret": "settings"}
EVERYTHING = LEAST | {
    "image": {"repository": "talent-sync", "tag": 20270102, "pullSecrets": ["registry"]},
    "settings": {"PUBLIC_URL": "https://ops.example", "TASK_SIZE": 500},
    "env": [{"name": "OTEL_SERVICE_NAME", "value": "sync"}],
    "migrate": {"existingSecret": "owner"},
    "topics": {"enabled": True, "args": ["--partitions", 3]},
    "verify": {"enabled": True, "url": "https://talent.example/api"},
    "ingress": {"enabled": True, "className": "nginx", "tlsSecret": "tls"},
    "autoscaling": {"enabled": True},
    "monitoring": {"enabled": True, "labels": {"release": "prometheus"}},
    "podLabels": {"team": "identity"},
    "podSpec": {"nodeSelector": {"pool": "services"}},
}


@pytest.fixture
def tools(tmp_path):
    return Tools(tmp_path)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("kubernetes")) as cluster:
        yield cluster


def of_kind(objects, *kinds):
    return [each for each in objects if each["kind"] in kinds]


def core(kind, name, namespace=None, labels=None, **fields):
    metadata = {"name": name, "namespace": namespace, "labels": labels}
    return {"apiVersion": "v1", "kind": kind, "metadata": metadata, **fields}


def add_namespace(cluster, name):
    """Add a namespace that refuses a pod, and warns of a template, below the `restricted` level."""
    labels = {f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")}
    cluster.create(core("Namespace", name, labels=labels), core("ServiceAccount", "default", name))


def operator_kind(kind):
    """Return a stand-in for one of the Prometheus Operator's definitions. It takes any fields."""
    group, plural = "monitoring.coreos.com", f"{kind.lower()}s"
    anything = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{group}"},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": "v1", "served": True, "storage": True, "schema": anything}],
        },
    }


def install(cluster, namespace, values):
    """Install or upgrade the release, and return its hooks, which the server has only checked."""
    place = ("talent-sync", "--namespace", namespace)
    options = ("--install", "--no-hooks", "--values", "-")
    done = cluster.run("helm", "upgrade", *place, CHART, *options, input=values)
    assert "PodSecurity" not in done.stderr
    hooks = list(yaml.safe_load_all(cluster.run("helm", "get", "hooks", *place).stdout))
    cluster.create(*hooks, options=["--dry-run=server"])
    return sorted(hooks, key=lambda hook: hook["metadata"]["annotations"]["helm.sh/hook-weight"])


def test_the_chart_and_the_image_name_this_release():
    release = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    chart = yaml.safe_load((CHART / "Chart.yaml").read_text())
    labelled = re.findall(r"image\.version=(\S+)", (ROOT / "Dockerfile").read_text())

    assert [chart["version"], chart["appVersion"], *labelled] == [release] * 3


@slow
def test_the_chart_installs_with_two_values_and_upgrades_to_every_option(cluster):
    cluster.create(operator_kind("ServiceMonitor"), operator_kind("PrometheusRule"))
    add_namespace(cluster, "production")
    [migrate] = install(cluster, "production", LEAST)
    before = cluster.get("deployments", "production")
    assert pod_of(migrate)["spec"]["containers"][0]["args"] == ["migrate"]
    assert {pod_of(each)["spec"]["containers"][0]["name"] for each in before} == set(ROLES)

    hooks = install(cluster, "production", EVERYTHING)

    optional = "cronjobs,ingresses,horizontalpodautoscalers,servicemonitors,prometheusrules"
    objects = cluster.get(f"{optional},deployments,poddisruptionbudgets,services", "production")
    assert len({each["kind"] for each in objects}) == 8
    pods = [pod_of(each) for each in hooks + of_kind(objects, "Deployment", "CronJob")]
    created = [
        core("Pod", f"pod-{n}", "production", spec=pod["spec"]) for n, pod in enumerate(pods)
    ]
    cluster.create(*created, options=["--dry-run=server"])
    for pod in pods:
        [container] = pod["spec"]["containers"]
        assert container["image"] == "talent-sync:20270102"
        assert container["securityContext"]["readOnlyRootFilesystem"]
        assert container["resources"].keys() == {"requests", "limits"}
    for each in of_kind(objects, "Service", "PodDisruptionBudget"):
        wanted = each["spec"]["selector"].get("matchLabels", each["spec"]["selector"]).items()
        assert sum(wanted <= pod["metadata"]["labels"].items() for pod in pods) == 1
    [monitor], [service] = of_kind(objects, "ServiceMonitor"), of_kind(objects, "Service")
    labels = service["metadata"]["labels"]
    assert monitor["spec"]["selector"]["matchLabels"].items() <= labels.items()
    assert labels[monitor["spec"]["jobLabel"]] == "talent-sync"


@pytest.fixture
def empty_talent():
    """Serve Talent's API with nobody in it, and return its URL."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200 if self.headers["Authorization"] == "Bearer for-tests" else 401)
            self.end_headers()
            self.wfile.write(b'{"Items": [], "NextCursor": null}')

    with serving(HTTPServer(("127.0.0.1", 0), Handler)) as server:
        yield f"http://127.0.0.1:{server.server_port}"


@slow
def test_the_containers_carry_a_block_and_pass_their_probes(
    cluster, empty_talent, deploy, tmp_path
):
    with deploy(migrated=False) as deployment:
        db = deployment.db
        user, no_owner = db.add_user()
        db.run(f"GRANT pg_read_all_data, pg_write_all_data TO {user}")
        shared = variables(
            database_url=no_owner,
            redis_url=deployment.env["TALENT_SYNC_REDIS_URL"],
            kafka_bootstrap_servers=deployment.kafka.bootstrap_servers,
            talent_api_token="for-tests",
        )
        add_namespace(cluster, "staging")
        cluster.create(
            core("Secret", "settings", "staging", stringData=shared),
            core("Secret", "owner", "staging", stringData=variables(database_url=db.url)),
        )
        names = {name: b.new_id() for name in Topics.model_fields}
        deployment.topics = Topics.model_construct(None, **names)
        settings = {name.upper(): value for name, value in names.items()}
        values = LEAST | {
            "settings": settings | {"ENUM_NUMBERS": {"Status": {"1": "Active"}}},
            "migrate": {"existingSecret": "owner"},
            "topics": {"enabled": True, "args": ["--incoming", "--partitions", 3]},
            "verify": {"enabled": True, "url": empty_talent},
        }
        hooks = install(cluster, "staging", values)
        stored = {each["metadata"]["name"]: each for each in cluster.get("secrets", "staging")}

        def local(workloads):
            pods = [LocalPod(pod_of(each), stored, tmp_path / "pods") for each in workloads]
            deployment.processes += pods
            return {pod.name: pod for pod in pods}

        for job in local(hooks).values():
            job.run()
        roles = local(cluster.get("deployments", "staging"))
        assert not any(role.passes("livenessProbe") for role in roles.values())
        for role in roles.values():
            role.launch()
        deployment.send(b.tenant(), b.user(Status=1), b.user_blocked(2))

        wait_for(lambda: db.value("SELECT status FROM news.author_replicas") == "Blocked")
        for role in roles.values():
            wait_for(lambda role=role: role.passes("startupProbe") and role.passes("livenessProbe"))
            assert {each.name for each in role.root.iterdir()} == {"etc", "tmp", "log"}
        assert roles["api"].passes("readinessProbe")
        [verify] = local(cluster.get("cronjobs", "staging")).values()
        assert verify.launch().wait(60) == 1
        metrics = httpx.get(f"http://127.0.0.1:{roles['api'].port}/metrics", timeout=60).text
        assert 'talent_sync_verify_drift{kind="absent"} 2' in metrics


@slow
@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"existingSecret": ""}, "existingSecret"),
        ({"image": {}}, "repository"),
        ({"monitoring": {"enable": True}}, "enable"),
        ({"roles": {"worker": {"replica": 3}}}, "replica"),
        ({"roles": {"workers": {"replicas": 3}}}, "workers"),
        ({"verify": {"enabled": True}}, "url"),
        ({"ingress": {"enabled": True}}, "PUBLIC_URL"),
        ({"settings": {"TALENT_SYNC_TASK_SIZE": 1}}, "without its prefix"),
        ({"migrate": {"settings": {"DATABASE_URL": "postgresql://db"}}}, "is a secret"),
        ({"settings": {"KAFKA_OPTIONS": {"sasl.password": "hunter2"}}}, "is a secret"),
        ({"podSpec": {"volumes": []}}, "volumes"),
    ],
)
def test_a_wrong_value_is_refused_by_name(tools, change, named):
    with pytest.raises(AssertionError, match=named):
        tools.render(LEAST | change)


@slow
def test_a_jobs_own_arguments_and_settings_reach_only_it(tools):
    columns = {"users": {"first_name": 'name "first"'}}
    migrate = {"args": ["--blocks-by", "pin"], "settings": {"COLUMNS": columns, "TASK_SIZE": 0}}
    values = LEAST | {"settings": {"TASK_SIZE": 1_000_000}, "migrate": migrate}

    found = {}
    for each in of_kind(tools.render(values), "Job", "Deployment"):
        [container] = pod_of(each)["spec"]["containers"]
        env = {one["name"].removeprefix("TALENT_SYNC_"): one["value"] for one in container["env"]}
        found[" ".join(container["args"])] = env["TASK_SIZE"], json.loads(env.get("COLUMNS", "0"))

    assert found["migrate --blocks-by pin"] == ("0", columns)
    assert found["worker"] == ("1000000", 0)


@slow
@pytest.mark.parametrize("root", ["", "/talent-sync"])
def test_the_ingress_publishes_every_page_and_route_but_no_metrics(tools, root):
    values = EVERYTHING | {"settings": {"PUBLIC_URL": f"https://ops.example:8443{root}/"}}
    [ingress] = of_kind(tools.render(values), "Ingress")
    [rule] = ingress["spec"]["rules"]

    def is_published(path):
        return any(
            path == each["path"]
            or (each["pathType"] == "Prefix" and path.startswith(each["path"].rstrip("/") + "/"))
            for each in rule["http"]["paths"]
        )

    paths = {route.path for router in CONSOLE for route in router.routes}
    paths |= {*create_app().openapi()["paths"], "/openapi.json", "/static/console.css"}
    paths -= {"/metrics", "/livez", "/healthz"}
    assert rule["host"] == "ops.example"
    assert {path for path in paths if not is_published(root + path)} == set()
    assert not is_published("/metrics")


@slow
def test_a_packaged_chart_has_the_repositorys_rules_for_its_own_namespace(tools, tmp_path):
    tools.run("helm", "package", CHART, "--destination", tmp_path)
    [package] = tmp_path.glob("*.tgz")
    objects = tools.render(EVERYTHING, chart=package)
    [rules], [dashboard] = of_kind(objects, "PrometheusRule"), of_kind(objects, "ConfigMap")
    file = tmp_path / "rules.yml"
    file.write_text(yaml.safe_dump(rules["spec"]))

    alerts = [each["alert"] for group in rules["spec"]["groups"] for each in group["rules"]]
    assert alerts == [each["alert"] for each in RULES]
    for series, firing in CASES.values():
        assert_firing(tmp_path, beside_staging(series), firing, "production", [file])
    dead_staging = beside_staging(CASES["beat never ran"][0], "staging", "production")
    assert_firing(tmp_path, dead_staging, {}, "staging", [file])
    [board] = map(json.loads, dashboard["data"].values())
    original = json.loads((ROOT / "monitoring/grafana/dashboards/talent-sync.json").read_text())
    assert board["panels"] == original["panels"]
    assert board["templating"]["list"][-1]["current"]["value"] == "production"


@slow
def test_the_verify_alerts_come_only_with_the_nightly_verify(tools):
    [rules] = of_kind(tools.render(LEAST | {"monitoring": {"enabled": True}}), "PrometheusRule")

    assert "verify" not in json.dumps(rules)
