"""The compose files' own commands, variables and health checks, as local processes."""

import re
import shlex
import shutil
import subprocess

import httpx
import pytest
import redis
import yaml
from harness import ROOT, eventually, free_port

FILES = sorted(path.name for path in ROOT.glob("docker-compose*.yml"))
EXAMPLE = dict(re.findall(r"^(\w+)=(.*)", (ROOT / ".env.example").read_text(), re.MULTILINE))


def services_of(name):
    return yaml.safe_load((ROOT / name).read_text())["services"]


class Compose:
    """Host names become loopback, ports become free ones, and volumes become folders."""

    def __init__(self, shell, **variables):
        self.shell, self.variables = shell, EXAMPLE | variables
        self.ports = {port: str(free_port()) for port in ("6379", "8000", "8001", "8080")}

    def local(self, text, service):
        text = re.sub(r"//(redis|keyholder|server):", "//127.0.0.1:", text)
        text = re.sub("|".join(self.ports), lambda port: self.ports[port[0]], text)
        for volume in service.get("volumes", []):
            source, target = self.filled(volume).split(":")[:2]
            (folder := self.shell.folder / source).mkdir(exist_ok=True)
            text = re.sub(f"(?<![\\w/]){target}", str(folder), text)
        return self.filled(text.replace("0.0.0.0", "127.0.0.1"))

    def filled(self, text):
        def value(match):
            name, rule, default = match.groups()
            given = self.variables.get(name)
            assert given or rule == ":-" or (rule, given) == ("?", ""), f"{name} is required"
            return given or (default if rule == ":-" else "")

        inner_filled = re.sub(r"\$\{(\w+)(:-|:\?|\?)([^{}]*)\}", value, text)
        return text if inner_filled == text else self.filled(inner_filled)

    def start(self, service):
        def command(words):
            port = ["--port", "6379"] if words[0].startswith("redis") else []
            words = (
                [words[0], "-p", "6379", *words[1:]] if words[0] == "redis-cli" else words + port
            )
            return shlex.join(self.local(word, service) for word in words)

        words = ["dares", *service["command"]] if "build" in service else service["command"]
        variables = {k: self.local(v, service) for k, v in service.get("environment", {}).items()}
        bind = " --bind 127.0.0.1" * (words[0] == "redis-server")
        process = self.shell.start(f"exec {command(words)}{bind}", **variables)
        if check := service.get("healthcheck"):

            def healthy():
                assert process.poll() is None, process.communicate()
                probe = self.shell.start(f"sleep 0.3; {command(check['test'][1:])}")
                probe.communicate()
                return probe.returncode == 0

            eventually(healthy, seconds=200)
        return process

    def status(self, key_file):
        key = {"Authorization": f"Bearer {(self.shell.folder / key_file).read_text().strip()}"}
        return httpx.get(f"http://127.0.0.1:{self.ports['8000']}/v1/status", headers=key).json()


def test_the_demonstration_trains_on_readers_in_two_arms(shell, program):
    program("redis-server")
    compose, services = Compose(shell), services_of("docker-compose.yml")
    assert "ports" not in services["redis"]
    started = [compose.start(each) for each in services.values() if "profiles" not in each]
    *_, site, readers = started
    address = site.stdout.readline().split()[-1]
    assert address == f"http://127.0.0.1:{compose.ports['8080']}"
    (script,) = re.findall(r'src="(http.*?)"', httpx.get(address).text)
    reply = httpx.get(script.replace("/web/element.js", "/healthz"), headers={"Origin": address})
    assert reply.headers["Access-Control-Allow-Origin"] == address

    def trained():
        assert readers.poll() is None, readers.communicate()
        return (status := compose.status("keys/admin.key"))["version"] >= 2 and status

    status = eventually(trained, seconds=200)
    assert status["privacy"]["masked"]
    assert all(0 < status["rates"][arm]["ctr"] < 1 for arm in ("agent", "most_read"))
    assert not any(status["arms"]["replay"].values())
    assert any(line.startswith("  most_read: CTR") for line in readers.stderr)
    below = shell.interrupt(readers)
    assert "Traceback" not in readers.communicate()[1]
    assert readers.returncode == 130
    assert not [process for process in below if process.is_running()]

    devices = compose.start(services["devices"])
    errors = devices.communicate()[1]
    assert devices.returncode == 0, errors
    before, status = status, compose.status("keys/join.key")
    assert status["version"] >= before["version"] + 5
    assert status["discarded"] == 0
    assert status["queued"] < status["privacy"]["batch_size"]


def test_the_production_pair_becomes_ready(shell, program):
    program("redis-server")
    compose = Compose(shell, DARES_KEYHOLDER_TOKEN="agreed-between-the-parties", CATALOG_DIR="shop")
    compose.variables["DARES_KEYHOLDER"] = f"http://127.0.0.1:{compose.ports['8001']}"
    compose.variables["DARES_FIELD"] = "user.age=number context.screen=category"
    (shell.folder / "shop").mkdir()
    (shell.folder / "shop" / "items.csv").write_text("item,title\na,First\nb,Second\n")
    compose.start(services_of("docker-compose.yml")["redis"])
    compose.start(services_of("docker-compose.keyholder.yml")["keyholder"])
    compose.start(services_of("docker-compose.production.yml")["server"])
    assert compose.status("server/join.key")["catalog_version"] == 1


def test_a_new_shell_changes_no_setting_in_silence():
    def optional(file, service):
        text = " ".join(services_of(file)[service]["environment"].values())
        defaults = dict(re.findall(r"\$\{(\w+):-([^}]*)", text))
        return {name: value for name, value in defaults.items() if f"{name}?" not in value}

    remembered = dict.fromkeys(["DARES_FIELD", "DARES_SET", "DARES_FEDERATION"], "")
    assert optional("docker-compose.production.yml", "server") == remembered
    assert set(optional("docker-compose.keyholder.yml", "keyholder").values()) == {""}


def test_redis_is_not_healthy_while_it_loads(shell, program):
    program("redis-server")
    compose, service = Compose(shell), services_of("docker-compose.yml")["redis"]
    first = compose.start(service)
    with redis.Redis("127.0.0.1", compose.ports["6379"]) as client:
        client.mset({str(n): "x" * 100 for n in range(2000)})
        client.save()
    first.terminate()
    first.wait()
    slowly = "--appendonly no --key-load-delay 1000 --loading-process-events-interval-bytes 1024"
    compose.start(service | {"command": service["command"] + slowly.split()})
    reply = shell.run(f"redis-cli -p {compose.ports['6379']} dbsize")
    assert reply.strip() == "2000"


@pytest.mark.skipif(not shutil.which("docker-compose"), reason="docker-compose is not installed")
@pytest.mark.parametrize("name", FILES)
def test_compose_accepts_the_file(name):
    required = dict.fromkeys(["DARES_KEYHOLDER", "DARES_KEYHOLDER_TOKEN", "CATALOG_DIR"], "/x")
    command = [shutil.which("docker-compose"), "-f", ROOT / name, "config", "-q"]
    assert subprocess.run(command, env=EXAMPLE | required, capture_output=True).stderr == b""
