"""The real commands, as processes: paused, stopped, starved of disk, and behind TLS."""

import datetime
import ipaddress
import json
import resource
import signal
import ssl
from concurrent.futures import ThreadPoolExecutor

import httpx
import psutil
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from harness import ADMIN, JOIN, TOKEN, RedisServer, eventually
from rig.devices import forged_steps

import dares
from dares.shared.errors import ServiceError, SettingsError


@pytest.fixture
def own_redis(program, tmp_path):
    program("redis-server")
    server = RedisServer(tmp_path, "--appendfsync", "always")
    yield server
    server.kill()


def self_signed(folder):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name, day = x509.Name.from_rfc4514_string("CN=test"), datetime.timedelta(days=1)
    address = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    certificate = builder.add_extension(address, critical=False).sign(key, hashes.SHA256())
    pem = serialization.Encoding.PEM
    (folder / "chain.pem").write_bytes(certificate.public_bytes(pem))
    plain = serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    (folder / "key.pem").write_bytes(key.private_bytes(pem, *plain))
    return folder / "chain.pem", folder / "key.pem"


def test_a_standby_takes_over_from_a_paused_learner(cluster, redis_url):
    running = cluster(redis_url)
    first = running.add_server()
    running.send(first, 4)
    running.applied(first, 4)
    second = running.add_server()
    (waiting,) = running.send(second, 1)
    with ThreadPoolExecutor() as pool:  # it waits at one process, and the other applies it
        reply = pool.submit(
            eventually, lambda: running.upload(second, waiting, 30).json()["version"]
        )
        running.send(first, 3)
        assert reply.result() == 2
    running.send(first, 6)
    first.signal(signal.SIGSTOP)
    running.send(second, 6)
    running.applied(second, 20)
    first.signal(signal.SIGCONT)
    running.send(first, 4)
    status = running.applied(first, 24)
    assert (status["version"], forged_steps(status["arms"]), status["notices"]) == (6, 24, [])
    models = {running.request(server, "GET", "/v1/model").content for server in (first, second)}
    assert len(models) == 1


def test_sigterm_answers_those_who_wait_and_the_log_is_json_without_secrets(cluster):
    running = cluster()
    server, update = running.add_server(), running.forger.update()
    listening = psutil.Process(server.process.pid).net_connections()
    assert {c.laddr.ip for c in listening if c.status == "LISTEN"} == {"127.0.0.1"}
    with ThreadPoolExecutor() as pool:
        reply = pool.submit(running.upload, server, update, 30)
        eventually(lambda: running.status(server)["queued"])
        assert running.request(server, "GET", "/v1/model", "a-wrong-key").status_code == 401
        assert server.stop() == running.keyholder.stop() == 0
        assert reply.result().status_code == 202
    queue = running.storage.open()
    assert not queue.has_learner() and queue.counts()["queued"] == 1
    queue.close()
    for service in (server, running.keyholder):
        entries = [json.loads(line) for line in service.log.read_text().splitlines()]
        logged = [entry for entry in entries if "url" not in entry]
        assert logged[-1]["message"] == "stopped"
        assert all(entry.keys() == {"time", "level", "logger", "message"} for entry in logged)
        for secret in ("127.0.0.1", JOIN, ADMIN, TOKEN, "a-wrong-key", update.label.id):
            assert secret not in str(logged)


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux")
@pytest.mark.parametrize("starved", ["server", "keyholder", "redis"])
def test_a_full_disk_pauses_training_and_loses_nothing(cluster, request, starved):
    redis = request.getfixturevalue("own_redis") if starved == "redis" else None
    running = cluster(redis and redis.url)
    server = running.add_server()
    running.send(server, 7)
    running.applied(server, 4)
    victim = {"server": server, "keyholder": running.keyholder, "redis": redis}[starved]
    _, most = resource.prlimit(victim.process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(victim.process.pid, resource.RLIMIT_FSIZE, (0, most))

    last = running.forger.update(1, 1)
    assert running.upload(server, last).status_code == (202 if starved == "keyholder" else 503)
    eventually(lambda: running.request(server, "GET", "/readyz").status_code == 503)
    assert running.request(server, "GET", "/healthz").is_success
    if redis:  # it stops rather than acknowledge what it cannot write
        redis.kill()
        redis.start()
    else:
        assert running.request(server, "GET", "/v1/model").headers["X-Dares-Version"] == "1"
        assert running.status(server)["applied"] == 4
        resource.prlimit(victim.process.pid, resource.RLIMIT_FSIZE, (most, most))
    eventually(lambda: running.upload(server, last).is_success)
    status = running.applied(server, 8)
    assert (status["accepted"], status["version"], forged_steps(status["arms"])) == (8, 2, 8)


def test_a_redis_that_comes_back_empty_is_refilled_under_a_running_server(cluster, own_redis):
    running = cluster(own_redis.url)
    server = running.add_server()
    running.send(server, 4)
    running.applied(server, 4)
    old = running.forger.update(0, 0)
    own_redis.kill()
    for path in (running.folder.parent / "appendonlydir").iterdir():
        path.unlink()
    own_redis.start()
    status = running.status(server)
    assert status["version"] > 10**9 and "went back" in status["notices"][0]
    assert running.upload(server, old).status_code == 409
    assert len(running.request(server, "GET", "/v1/catalog").json()["items"]) == 30
    running.send(server, 4)
    assert running.applied(server, 4)["version"] == status["version"] + 1


@pytest.mark.parametrize("start", [0, 70_000], ids=["header", "tables"])
def test_a_damaged_queue_file_is_set_aside(cluster, start):
    running = cluster(plain=True)
    server = running.add_server()
    running.send(server, 4)
    running.applied(server, 4)
    assert server.stop() == 0
    file = running.storage.state / "queue.db"
    data = file.read_bytes()
    file.write_bytes(data[:start] + b"\xff" * (len(data) - start))
    server.start()
    server.announced()
    status = running.status(server)
    assert "damaged: went back to the weights of version 1" in status["notices"][0]
    assert forged_steps(status["arms"]) == 4
    assert file.with_name("damaged-queue.db").exists()


def test_backup_rollback_and_restore_from_the_command_line(cluster, backend):
    running = cluster(backend)
    server, file = running.add_server(), running.folder / "backup"
    eventually(running.storage.checkpoints.checkpoints)
    running.send(server, 8)
    running.applied(server, 8)
    assert running.run("backup", "server", file, *running.place) == (0, f"version 2 is in {file}\n")
    assert "\n0  " in "\n" + running.run("rollback", *running.place)[1]
    assert running.run("rollback", 0, *running.place)[0] == 0
    assert running.status(server)["version"] == 3
    assert running.run("restore", "server", file, *running.place)[0] == 0
    running.send(server, 4)
    assert running.applied(server, 12)["version"] == 5

    state = running.folder / "keyholder"
    assert running.run("backup", "keyholder", file, "--state", state)[0] == 0
    code, said = running.run("restore", "server", file, *running.place)
    assert (code, said.count("\n"), said[:6]) == (1, 1, "error:")
    assert running.run("restore", "keyholder", file, "--state", f"{state}-2")[0] == 0
    assert running.run("public-key", "--state", f"{state}-2")[1].strip() == running.public_key


def test_tls_and_a_trusted_proxy(cluster, tmp_path):
    running, (chain, key) = cluster(plain=True), self_signed(tmp_path)
    options = "--certificate", chain, "--private-key", key, "--trusted-proxy", "127.0.0.1"
    server = running.add_server(*options, "--rate-limit", 0.001)
    assert server.url.startswith("https://")

    def sync(**options):
        with dares.Client(
            server.url, tmp_path / "store", key=JOIN, plain=True, **options
        ) as client:
            return client.sync()

    with pytest.raises(ServiceError, match="CERTIFICATE_VERIFY_FAILED"):
        sync()
    addresses = (f"192.0.2.{number}" for number in range(99))
    hooks = {"request": [lambda sent: sent.headers.update({"X-Forwarded-For": next(addresses)})]}
    trusting = ssl.create_default_context(cafile=chain)
    with httpx.Client(verify=trusting, event_hooks=hooks, trust_env=False) as http:
        assert sync(http=http).version == 0  # two requests, where one address may make one
    assert [running.request(server, "GET", "/v1/card").status_code for _ in "12"] == [200, 429]
    with pytest.raises(httpx.TransportError):
        running.http.get(server.url.replace("https", "http") + "/healthz")
    assert "192.0.2." not in server.log.read_text()
    with pytest.raises(SettingsError, match="plain HTTP"):
        dares.Client("http://dares.invalid", tmp_path / "store", key=JOIN)
