"""The modules as the server serves them, and as npm packs them."""

import json
import os
import re
import shutil
import subprocess
import tarfile

import httpx
import pytest
from harness import JOIN, ROOT

import dares
from dares.server.api.bundles import SourceModule, bundled, short_names
from dares.server.api.modules import served_modules
from dares.server.api.renaming import renamed
from dares.server.hosting.origins import as_origin

WEB, TOOLS = ROOT / "client" / "web", ROOT / "node_modules"
MODULES = sorted(path.relative_to(WEB).as_posix() for path in WEB.rglob("*.js"))
FAULTS_OF_BUNDLING = """
const [{ parse }, { analyze }] = [require("espree"), require("eslint-scope")];
const how = { ecmaVersion: 2025, sourceType: "module", range: true };
// Each local variable goes by its number, so a use must mean the same one, whatever its name.
function statements(text, names = {}) {
  const tree = parse(text, how);
  const { scopes } = analyze(tree, how);
  const locals = scopes.filter(({ type }) => !/^(global|module|class)$/.test(type))
    .flatMap((scope) => scope.variables);
  const meant = new Map();
  for (const { variables, references } of scopes) {
    const uses = references.map((use) => use.identifier);
    for (const use of [...uses, ...variables.flatMap((own) => own.identifiers)]) {
      if (Object.hasOwn(names, use.name)) meant.set(use, names[use.name]);
    }
  }
  locals.forEach(({ identifiers, references }, number) => {
    for (const use of [...identifiers, ...references.map((own) => own.identifier)]) {
      meant.set(use, number);
    }
  });
  const kept = tree.body.filter((own) => !own.specifiers || own.declaration);
  return JSON.stringify(kept.map((own) => own.declaration ?? own), (key, own) => {
    if (meant.has(own)) return { ...own, name: meant.get(own) };
    return /^(start|end|range|shorthand)$/.test(key) ? 0 : typeof own === "bigint" ? `${own}` : own;
  });
}
const globals = (texts) => [...new Set(texts.flatMap((text) =>
  analyze(parse(text, how), how).globalScope.through.map((use) => use.identifier.name)))].sort();
const { sources, bodies, bundles, members, short } = JSON.parse(require("fs").readFileSync(0));
const changed = Object.keys(sources).filter((path) =>
  statements(sources[path], short) !== statements(bodies[path]));
const captured = Object.keys(bundles).filter((entry) =>
  `${globals([bundles[entry]])}` !== `${globals(members[entry].map((path) => sources[path]))}`);
console.log([...changed, ...captured].join());
"""
CONSUMER = """
import { Client, DaresError } from "dares";
import type { Store } from "dares/store";
import type { DaresList } from "dares/element";
declare const process: { argv: string[] };

const values = new Map<string, unknown>();
const store: Store = {
  read: async (keys) => keys.map((key) => values.get(key)),
  update: async (keys, change) => {
    const writes = change(keys.map((key) => values.get(key)));
    for (const [key, value] of Object.entries(writes)) values.set(key, value);
  },
  clear: async () => values.clear(),
};
const [server, key, keyholder] = process.argv.slice(2);
const options = { key, keyholder, store, minBatchSize: 4, consent: "contribute" } as const;
const client = new Client(server, options);
await client.refresh();
const [first] = await client.recommend(3, { where: { topic: "sport" } });
await client.record(first.item, { seconds: 12 });
const sent: number = (await client.sync()).sent;
const again = await new Client(server, options).recommend(100);
// @ts-expect-error
const refused = await client.recommend(3, { by: "oldest" }).catch((e) => e instanceof DaresError);
// @ts-expect-error
const grant = (list: DaresList) => (list.consent = "yes");
console.log(JSON.stringify({ title: first.title, sent, left: again.length, refused }));
"""


@pytest.fixture
def tools(program):
    program("node")
    if not (TOOLS / ".bin" / "tsc").exists():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("`npm ci` has not been run")
    return os.environ | {"PATH": f"{TOOLS / '.bin'}{os.pathsep}{os.environ['PATH']}"}


def test_any_page_gets_the_modules_without_a_key(federation):
    running = federation(plain=True, origins=["https://news.example/"])

    def get(path, **headers):
        return running.request("GET", path, None, {"Origin": "https://other.example", **headers})

    entry = get("/web/element.js")
    assert "max-age=600," in entry.headers["Cache-Control"]
    paths = re.findall(r'"\./(.*)"', entry.text)
    assert [path.split("/", 1)[1] for path in paths] == ["element.js", "index.js"]
    for reply in [entry, *(get(f"/web/{path}") for path in paths)]:
        assert reply.headers["Access-Control-Allow-Origin"] == "*"
        assert reply.headers["Content-Type"] == "text/javascript; charset=utf-8"
        assert not re.search(r"^\s|^//|/\*\*", reply.text, re.MULTILINE)
        assert get(reply.url.path, **{"If-None-Match": reply.headers["ETag"]}).status_code == 304
    assert (reply.headers["Content-Encoding"], "immutable" in reply.headers["Cache-Control"]) == (
        "gzip",
        True,
    )
    plain = get(reply.url.path, **{"Accept-Encoding": "identity"})
    assert (plain.text, "Content-Encoding" in plain.headers) == (reply.text, False)

    for path in ("", "package.json", "%2e%2e/client.py", "/etc/hostname", "0123456789ab/client.js"):
        missing = get(f"/web/{path}")
        assert (missing.status_code, missing.headers["Cache-Control"]) == (404, "no-store")

    asking = {"Origin": "https://news.example", "Access-Control-Request-Method": "POST"}
    preflight = httpx.options(running.url + "/v1/updates", headers=asking, trust_env=False)
    assert (preflight.status_code, preflight.headers["Access-Control-Max-Age"]) == (200, "86400")


def test_a_change_to_any_module_moves_them_all(tmp_path):
    (tmp_path / "part").mkdir()
    (tmp_path / "index.js").write_text('const load = () => import("./part/b.js");\n')
    (tmp_path / "element.js").write_text("")
    releases = []
    for text in ("export const b = 1;", "// Why.\nexport const b = 1;", "export const b = 2;"):
        (tmp_path / "part" / "b.js").write_text(text)
        releases.append(served_modules(tmp_path))
    assert releases[0] == releases[1]
    assert releases[0].keys() & releases[2].keys() == {"index.js", "element.js", "part/b.js"}
    assert releases[0]["index.js"].headers["ETag"] != releases[2]["index.js"].headers["ETag"]


def faults_of_bundling(sources):
    """The modules that mean something else, and the bundles that capture a global's name."""
    modules = {name: SourceModule.of(name, text) for name, text in sources.items()}
    short = short_names(modules.values())
    bodies = {name: renamed(module.body, short) for name, module in modules.items()}
    bundles = bundled(sources)
    members = {entry: bundle.members for entry, bundle in bundles.items()}
    assert sorted(name for own in members.values() for name in own) == sorted(sources)
    texts = {entry: bundle.text for entry, bundle in bundles.items()}
    given = {"sources": sources, "bodies": bodies, "bundles": texts, "members": members}
    command = ["node", "--input-type=commonjs", "-e", FAULTS_OF_BUNDLING]
    text = json.dumps(given | {"short": short})
    return subprocess.check_output(command, input=text, cwd=ROOT, text=True).strip()


def test_what_is_served_is_the_same_program(tools):
    assert not faults_of_bundling({name: (WEB / name).read_text() for name in MODULES})


def faults_of_snippets(snippets):
    sources = {f"{name}.js": f"const MOST = 1;\n{code}\n" for name, code in snippets.items()}
    sources["index.js"] = "".join(f'import("./{name}");' for name in sources)
    return faults_of_bundling(sources | {"element.js": ""})


def test_only_variables_are_renamed(tools):
    many = ", ".join(f"v{n}" for n in range(60))
    snippets = {
        "constant": 'use([MOST, ...MOST, `é${MOST}`, "MOST", /MOST/, { MOST }, Math.MOST]);',
        "global": "use(name, (name) => name, () => { for (name of use); });",
        "default": "use((b, { key: a = name, size = b, ...rest }) => ({ a, size, rest, name }));",
        "hoisted": "use((one) => { const two = one; { use(one); function one(b) { two; } } });",
        "shadowed": "use((b) => { try { b; } catch (a) { for (const [b] of a) use((a) => b); } });",
        "many": f"use(({many}) => [{many}]);",
    }
    assert not faults_of_snippets(snippets)
    short = renamed("function kept(one, { two }) { return one.two + two; }", {})
    assert short == "function kept(a, { two:b }) { return a.two + b; }"


def test_that_comparison_catches_a_name_that_a_short_one_hides(tools):
    snippets = {
        "top": "const a = 1; use((one) => a);",
        "inner": "use((one) => { function a() {} return one; });",
    }
    assert faults_of_snippets(snippets) == "top.js,inner.js"


def test_the_code_fits_its_budget():
    served = served_modules(WEB)
    sizes = {
        name.partition("/")[2]: len(own.gzipped)
        for name, own in served.items()
        if "immutable" in own.headers["Cache-Control"]
    }
    assert sizes["index.js"] <= 30_000 and sum(sizes.values()) <= 60_000


@pytest.mark.parametrize(
    ("given", "origin"),
    [
        ("HTTPS://News.Example:443/", "https://news.example"),
        ("http://bücher.example:8080", "http://xn--bcher-kva.example:8080"),
        ("capacitor://localhost", "capacitor://localhost"),
        ("*", "*"),
    ],
)
def test_an_origin_is_written_as_a_browser_sends_it(given, origin):
    assert as_origin(given) == origin


@pytest.mark.parametrize(
    "given", ["news.example", "https://news.example/sport", "https://*.example", "https://["]
)
def test_what_no_browser_would_send_is_refused(given):
    with pytest.raises(dares.SettingsError, match="--cors-origin takes one site"):
        as_origin(given)


def test_the_npm_package_has_types_and_runs_in_node(federation, program, tools, tmp_path):
    source, consumer = tmp_path / "client" / "web", tmp_path / "consumer"
    shutil.copytree(WEB, source)
    shutil.copy(ROOT / "LICENSE", tmp_path)
    consumer.mkdir()
    (consumer / "package.json").write_text('{"type": "module"}')
    (consumer / "read.ts").write_text(CONSUMER)

    def run(folder, *command):
        done = subprocess.run(command, cwd=folder, env=tools, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    offline = ["--offline", "--no-update-notifier", "--cache", tmp_path / "cache"]
    run(source, program("npm"), "pack", "--pack-destination", tmp_path, *offline)
    assert sorted(os.listdir(source)) == sorted(os.listdir(WEB))  # noqa: PTH208
    with tarfile.open(tarball := tmp_path / f"dares-{dares.__version__}.tgz") as packed:
        names = {name.removeprefix("package/") for name in packed.getnames()}
    assert names >= {*MODULES, "LICENSE", "README.md", "types/index.d.ts"}

    run(consumer, "npm", "install", "--no-audit", "--no-fund", tarball, *offline)
    run(consumer, "tsc", "--strict", "--target", "es2022", "--module", "nodenext", "read.ts")
    running = federation()
    outcome = json.loads(run(consumer, "node", "read.js", running.url, JOIN, running.public_key))
    assert "sport" in outcome.pop("title")
    assert outcome == {"sent": 1, "left": len(running.catalog) - 1, "refused": True}
    assert running.status()["queued"] == 1
