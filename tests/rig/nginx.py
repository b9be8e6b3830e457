"""Real nginx on loopback, in front of a server."""

import re
import socket
import subprocess

from harness import ROOT, eventually, free_port

MAIN = """daemon off; master_process off; pid nginx.pid; events {{}}
http {{
access_log off; client_body_temp_path a; proxy_temp_path b;
fastcgi_temp_path c; uwsgi_temp_path d; scgi_temp_path e;
{}
}}"""
BARE = """proxy_cache_path /var/cache/dares keys_zone=dares:1m;
server {{ listen 443 ssl; location / {{ proxy_pass http://127.0.0.1:8000; {} }}
ssl_certificate /etc/dares/chain.pem; ssl_certificate_key /etc/dares/key.pem; }}"""
EAGER = "proxy_cache dares; proxy_cache_valid any 1h; proxy_cache_revalidate on;"


def configurations():
    (documented,) = re.findall(r"```nginx\n(.*?)```", (ROOT / "docs/proxy.md").read_text(), re.S)
    return {
        "documented": documented,
        "documented, no cache": re.sub(r".*proxy_cache.*", "", documented),
        "defaults": BARE.format(""),
        "eager cache": BARE.format(EAGER),
        "cache without Vary": BARE.format(EAGER + "proxy_ignore_headers Vary;"),
    }


class Nginx:
    """Only the ports and the folders of a configuration are changed. `url` is without TLS."""

    def __init__(self, folder, configuration, upstream):
        folder.mkdir()
        plain, secure, self.certificate = free_port(), free_port(), folder / "chain.pem"
        self.url, self.secure_url = f"http://127.0.0.1:{plain}", f"https://127.0.0.1:{secure}"
        signing = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=a"
        signing += " -addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out chain.pem"
        subprocess.run(signing.split(), cwd=folder, check=True, capture_output=True)
        for old, new in {
            "127.0.0.1:8000": f"127.0.0.1:{upstream}",
            "listen 443": f"listen 127.0.0.1:{plain}; listen 127.0.0.1:{secure}",
            "/etc/dares": str(folder),
            "/var/cache": str(folder),
        }.items():
            configuration = configuration.replace(old, new)
        (folder / "nginx.conf").write_text(MAIN.format(configuration))
        command = ["nginx", "-p", folder, "-c", "nginx.conf", "-e", "stderr"]
        self._process = subprocess.Popen(command)

        def listening():
            assert self._process.poll() is None
            with socket.socket() as probe:
                return not probe.connect_ex(("127.0.0.1", plain))

        eventually(listening)

    def close(self):
        self._process.kill()
        self._process.wait()
