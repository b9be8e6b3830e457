"""A client that follows docs/protocol.md to the letter, and imports nothing from dares.

`python -m rig.second_client`, in tests/, fills in the `expected` half of docs/protocol-vectors.json
from its `given` half.
"""

import hashlib
import hmac
import json
import math
import struct
from pathlib import Path

import numpy as np
import safetensors.numpy
import torch
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from rig.second_chance import SecondChance, showings
from rig.second_features import embedding, features, overlaps, tokens, words_of
from rig.second_proof import as_bytes, prove
from rig.second_worth import SecondWorth, skips_at

VECTORS = Path(__file__).parents[2] / "docs" / "protocol-vectors.json"
HALF_LIVES = np.array([300, 1200, 4800, 28800, 345600, math.inf])


def sha256(data):
    return hashlib.sha256(data).digest()


def key(item):
    return int.from_bytes(sha256(item.encode())[:8], "little")


def bounded_exp(x):
    return x.clip(-30, 15).exp()


def band(x, rate):
    return min(15, math.floor(rate * math.log2(1 + x)))


def weights_of(given):
    flat = np.empty(0)
    for name, shape in sorted(given["shapes"].items()):
        places = len(flat) + np.arange(math.prod(shape))
        flat = np.r_[flat, given["reading"] if name == "reading" else np.sin(places**2.0) / 2]
    return flat


class Network:
    def __init__(self, given):
        self.given, self.options, self.catalog = given, given["options"], given["catalog"]
        self.ids = [item["item"] for item in self.catalog]
        shapes = sorted(given["shapes"].items())
        sizes = [math.prod(shape) for _, shape in shapes]
        self.flat = torch.tensor(weights_of(given), requires_grad=True)
        parts = zip(shapes, self.flat.split(sizes), strict=True)
        self.w = w = {name: part.view(shape) for (name, shape), part in parts}
        vectors = torch.tensor([*map(embedding, self.catalog)]).double()
        centred = vectors - vectors[vectors.any(1)].mean(0)
        overlap = overlaps(given["encoder"], self.catalog)
        self.alike = overlap + w["similar"] * centred @ vectors.T
        columns = range(self.options["width"])
        self.sign = torch.tensor(
            [[2 * (key(i) >> k % 64 & 1) - 1 for k in columns] for i in self.ids]
        )
        content = np.array([features(given["encoder"], "item", item) for item in self.catalog])
        owns = [[item == owner for owner in given["slot_owners"]] for item in self.ids]
        self.v = (
            torch.tensor(owns).double() @ w["rows"] + 0.3 * torch.tensor(content) @ w["content"]
        )
        arrays = {name: tensor.detach().numpy() for name, tensor in w.items()}
        words = {item["item"]: words_of(given["encoder"], item) for item in self.catalog}
        self.worth = SecondWorth(arrays, self.options, words)
        levels = np.array([given["counts"]["levels"].get(item, [0] * 6) for item in self.ids])
        self.share = np.where(levels > 0, 2 ** ((levels - 255) / 12), 0)
        so_far = self.share[:, 5] * given["counts"]["totals"][5]
        self.chance = SecondChance(arrays["chance"], self.ids, overlap.numpy(), so_far)

    def hours(self, now):
        hours = [(now - item.get("published", -math.inf)) / 3600 for item in self.catalog]
        return np.clip(hours, 0, 2**14)

    def rates(self, tau, hours, b, now):
        counts, share = self.given["counts"], self.share.copy()
        totals, time = np.array(counts["totals"]), counts["time"]
        share[["published" not in item for item in self.catalog], 5] += 0.5 / max(totals[5], 1)
        left = totals * 2 ** (-max(0, now - time) / HALF_LIVES) if time else totals
        trusted = torch.tensor(share * left / (left + 200))
        published = [item["published"] for item in self.catalog if "published" in item]
        since = [(time or max(published)) - moment for moment in published]
        crowd = 10 + sum(2 ** (-s / 28800) for s in since if 0 <= s < 230400)
        new = bounded_exp(self.w["fresh"][b]) * torch.tensor(2 / (hours + 2) / crowd)
        return new + trusted @ bounded_exp(tau[:6])

    def forward(self, clicks, moment, earlier, own=None):
        """The first `earlier` clicks are from before the episode; `own` is the event's item.

        Without one, it ranks.
        """
        w, width = self.w, self.options["width"]
        pools, echo, news = torch.zeros(4, width).double(), 0, self.options.get("news", False)
        opening = news and (not clicks or moment["time"] - clicks[-1]["time"] > 1800)
        if clicks:
            places = [*range(len(clicks))][::-1][: self.options["memory"]]
            items = [self.ids.index(clicks[n]["item"]) for n in places]
            ages = [clicks[-1]["time"] - clicks[n]["time"] for n in places]
            a, e = range(len(places)), [band(s / 2, 0.7) for s in ages]
            decay = torch.tensor([2, 0.35, 0.07, 0.005, 0.2])[:, None] * torch.tensor(a)
            attn = (w["recency"][:, [band(n, 2) for n in a]] - decay + w["elapsed"][:, e]).softmax(
                1
            )
            g0, g1 = band(len(clicks), 1.5), 0 if opening else band(sum(s < 600 for s in ages), 2)
            g2 = e[1] if len(e) > 1 else band(clicks[-1]["time"] / 2, 0.7)
            gate = 1 + 0.3 * w["gates"][[g0, 16 + g1, 32 + g2]].sum(0)
            old = torch.tensor(places)[:, None] < earlier
            v = torch.where(old, self.v[items].detach(), self.v[items])
            m = attn[:4] @ (v + w["signature"] * self.sign[items])
            pools = gate[:4, None] * m / (m.square().mean(1, keepdim=True) + 0.001).sqrt()
            echoed = torch.tensor(places) >= earlier - 16
            echo = 3 * gate[4] * (attn[4] * echoed) @ self.alike[items]

        encoder, c = self.given["encoder"], (1 if news else 0.5) / math.sqrt(4 * width)
        profile = features(encoder, "user", self.given["profile"])
        context = features(encoder, "context", moment["context"])
        inputs = np.r_[profile, np.r_[1.5 * context, 3 * opening] if news else context, 1]
        x = c * torch.cat([pools.flatten(), torch.tensor(inputs)])
        units = (x @ w["hidden"]).relu()
        state = 0.3 * (w["gains"] * pools).sum(0) + x @ w["linear"] + c * units @ w["output"]
        state = state + 3.5 * torch.eye(width)[0]
        head = torch.cat([units.detach() / len(units), torch.ones(1)]) @ w["heads"]
        tau = torch.cat([c * units, torch.ones(1)]) @ w["trend"]

        now, seen = moment["time"], {click["item"] for click in clicks}
        hours = self.hours(now)
        b = 1 + np.floor(np.log2(np.maximum(hours, 0.5))).astype(int)
        z = self.v @ state + echo + w["age"][b] + tau[6] * self.rates(tau, hours, b, now).log()
        if own is None and self.options["calibrate"]:
            traits = self.chance.traits(clicks, moment["skips"], hours)
            z = float(self.chance.trust) * z + torch.tensor(traits @ self.chance.factors)
        rivals = [
            item["item"] == own or (item["item"] not in seen and is_available(item, now))
            for item in self.catalog
        ]
        logp = z - z[torch.tensor(rivals)].logsumexp(0)
        return logp, logp + math.log(len(self.ids)) + head[0], head, rivals

    def scores(self, query):
        clicks = [event for event in self.given["events"][: query["events"]] if event["clicked"]]
        scores = self.forward(clicks, query, len(clicks))[1].tolist()
        now, skips = query["time"], query["skips"]
        return {
            item["item"]: y + math.log(self.worth.worth(item["item"], clicks, now, skips))
            for item, y in zip(self.catalog, scores, strict=True)
            if is_available(item, now)
        }

    def gradient(self):
        events, episode, options = self.given["events"], self.given["episode"], self.options
        first, end = episode["first"], episode["end"]
        earlier, loss = sum(event["clicked"] for event in events[:first]), 0
        for n in reversed(range(first, end + 1)):
            event, clicks = events[n], [event for event in events[:n] if event["clicked"]]
            logp, scores, head, rivals = self.forward(clicks, event, earlier, event["item"])
            y = scores[self.ids.index(event["item"])]
            value = head[1] + head[2] * y.detach().abs().tanh()
            if n == end:
                returned = value.detach()
                continue
            if event["clicked"]:
                targets = torch.zeros(len(self.ids)).double()
                for d, later in enumerate(events[n:end]):
                    if later["clicked"] and rivals[j := self.ids.index(later["item"])]:
                        targets[j] += options["lookahead"] * 0.8 ** (d - 1) if d else 1
                loss = loss - targets @ logp / targets.sum()
            p = y.sigmoid()
            action = episode["draws"][n - first] < p.item()
            reward = 1 if action == event["clicked"] else -options["penalty"]
            returned = reward + options["discount"] * returned
            advantage, entropy = returned - value, -p * p.log() - (1 - p) * (1 - p).log()
            policy = advantage**2 - (p if action else 1 - p).log() * advantage.detach()
            loss = loss + options["policy_weight"] * (policy - options["entropy"] * entropy)
        slopes = {"chance": self.chance_gradient(first, end, earlier)}
        for name, slope in (slopes | self.worth.gradient(events, first, end)).items():
            loss = loss + self.w[name] @ torch.tensor(slope)
        return torch.autograd.grad(loss, self.flat)[0].numpy()

    def chance_gradient(self, first, end, earlier):
        events, slopes = self.given["events"], np.zeros(6)
        for run in showings(events, first, end) if self.options["calibrate"] else ():
            start, clicks = events[run[0]], [e for e in events[: run[0]] if e["clicked"]]
            logp, _, _, rivals = self.forward(clicks, start, earlier, start["item"])
            now, items = start["time"], [self.ids.index(events[n]["item"]) for n in run]
            if all(rivals[item] for item in items):
                traits = self.chance.traits(clicks, skips_at(events, now), self.hours(now))
                told = np.array([[events[n]["place"], events[n]["clicked"]] for n in run]).T
                slopes += self.chance.gradient(logp.detach().numpy()[items], traits[items], *told)
        return slopes


def is_available(item, now):
    return item.get("published", -math.inf) <= now < item.get("expires", math.inf)


def most_clicks(count):
    return 3 if count <= 1536 else 40


def cells_of(clicks, count):
    cells, q = np.zeros(count), count // 4
    clicks, most = [*dict.fromkeys(clicks)], most_clicks(count)
    if len(clicks) > most:
        clicks = [clicks[n * len(clicks) // most] for n in range(most)]
    for item in set(clicks):
        cells[[t * q + (key(item) >> 16 * t) % 2**16 % q for t in range(4)]] += 1
    return cells


def rounded(terms, case):
    gradient, counters = np.array(case["gradient"]), np.array(case["counters"])
    clip, cells = terms["clip"], cells_of(case.get("clicks", []), terms.get("cells", 0))
    gradient = gradient * min(1, clip / np.linalg.norm(gradient))
    longest = math.sqrt(5 * most_clicks(len(cells)))
    numbers = np.r_[gradient, cells * 0.5 * clip / max(longest, np.linalg.norm(cells))]
    bound = clip * math.sqrt(1.25) if len(cells) else clip
    room, size = 1883 * math.sqrt(0.9), terms["size"]
    reach = math.sqrt(room**2 - size / 4 - 6 * (2 * room + math.sqrt(size)))
    sent = np.floor(numbers * reach / bound + case["draws"])
    counted = np.trunc(counters * min(1, terms["counter_norm"] / np.linalg.norm(counters)))
    unit = 595 // terms["counter_norm"]
    return [int(number) for number in (*sent, *counted * unit)]


def sealed(message, info, public, ephemeral):
    """HPKE by hand, as a library does not let the caller choose the ephemeral key."""

    def extract(suite, salt, label, material):
        return hmac.digest(salt, b"HPKE-v1" + suite + label + material, "sha256")

    def expand(suite, key, label, context, size):
        text = size.to_bytes(2) + b"HPKE-v1" + suite + label + context + b"\1"
        return hmac.digest(key, text, "sha256")[:size]

    kem, suite = b"KEM\0\x20", b"HPKE\0\x20\0\1\0\1"
    own = X25519PrivateKey.from_private_bytes(ephemeral)
    sent = own.public_key().public_bytes_raw()
    agreed = extract(kem, b"", b"eae_prk", own.exchange(X25519PublicKey.from_public_bytes(public)))
    secret = extract(
        suite, expand(kem, agreed, b"shared_secret", sent + public, 32), b"secret", b""
    )
    context = b"\0" + extract(suite, b"", b"psk_id_hash", b"")
    context += extract(suite, b"", b"info_hash", info)
    key = expand(suite, secret, b"key", context, 16)
    nonce = expand(suite, secret, b"base_nonce", context, 12)
    return sha256(public)[:8] + sent + AESGCM(key).encrypt(nonce, message, None)


def terms_digest(terms):
    budget = terms["budget"] or {}
    shares = {arm: terms["shares"][arm] for arm in terms["arms"] if arm in terms.get("shares", ())}
    counters = 4 * len(terms["arms"]) + 32 * len(shares)
    whole = [terms["batch_size"], terms["size"], counters, terms["counter_norm"]]
    whole += [terms["lifetime"], budget.get("contributions", 0)]
    real = [terms["clip"], terms["noise"], budget.get("epsilon", 0), budget.get("delta", 0)]
    trial = (arm.encode().ljust(32, b"\0") + struct.pack("<d", n) for arm, n in shares.items())
    return sha256(struct.pack("<6Q4dQ", *whole, *real, terms["proof_version"]) + b"".join(trial))


def claim_of(sender, terms):
    seed, secret, model = map(
        bytes.fromhex, (sender["seeds"][0], sender["secret"], sender["model_sha256"])
    )
    pseudonym, tag = (
        hmac.digest(secret, text.encode(), "sha256")[:16]
        for text in ("pseudonym", f"episode {sender['episode']} {sender['pass']}")
    )
    grain = max(1, terms["lifetime"] // 24)
    expires = ((sender["now"] + terms["lifetime"]) // grain + 1) * grain
    claim = seed + pseudonym + tag + struct.pack("<QQ", expires, sender["version"])
    return claim + model + terms_digest(terms) + bytes(64)


def update(sender, case):
    """The body to post, and the steps towards it."""
    terms, seeds = case["terms"], [*map(bytes.fromhex, sender["seeds"])]
    x, size, digest = rounded(terms, case), terms["size"], terms_digest(terms)
    made, claim = prove(x, bytes.fromhex(sender["id"]), seeds), claim_of(sender, terms)
    envelope = sealed(
        claim + b"".join(seeds[1:4]),
        b"dares envelope 2 " + sha256(sender["id"].encode() + made.public),
        bytes.fromhex(sender["keyholder_public"]),
        bytes.fromhex(sender["ephemeral_private"]),
    )
    tensors = {
        "gradient": np.array(made.share[:size], "<u4"),
        "counters": np.array(made.share[size : len(x)], "<u4"),
        "proof": np.frombuffer(made.proof, np.uint8),
        "envelope": np.frombuffer(envelope, np.uint8),
    }
    metadata = {name: str(sender[name]) for name in ("id", "version", "step")}
    metadata["terms"] = sha256(digest + b"\1").hex()[:16]
    return safetensors.numpy.save(tensors, metadata), {
        "x": x,
        "share_start": made.share[: len(x)],
        "y_start": made.y[:4],
        "public": made.public.hex(),
        "joint_start": made.joint[:4],
        "wires_start": made.six[0][:4],
        "six_proofs_last": [proof[-1] for proof in made.six],
        "six_proofs_sha256": sha256(b"".join(map(as_bytes, made.six))).hex(),
        "proof_bytes": len(made.proof),
        "proof_sha256": sha256(made.proof).hex(),
        "terms_digest": digest.hex(),
        "terms_label": metadata["terms"],
        "claim": claim.hex(),
        "envelope": envelope.hex(),
    }


def sparse(vector):
    return {str(n): round(float(x), 6) for n, x in enumerate(vector) if abs(x) > 1e-9}


def expected(given):
    network, encoder = Network(given), given["encoder"]
    return {
        "item_keys": {item: str(key(item)) for item in network.ids},
        "tokens": [tokens(*case) for case in given["tokens"]],
        "item_features": [sparse(features(encoder, "item", item)) for item in given["catalog"]],
        "profile_features": sparse(features(encoder, "user", given["profile"])),
        "context_features": [
            sparse(features(encoder, "context", q["context"])) for q in given["queries"]
        ],
        "scores": [
            {i: round(y, 6) for i, y in network.scores(q).items()} for q in given["queries"]
        ],
        "gradient": sparse(network.gradient()),
        "updates": [update(given["sender"], case)[1] for case in given["updates"]],
    }


def written(value, indent=""):
    """JSON with one line for each innermost object or list."""
    parts = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    text, inner = json.dumps(value, ensure_ascii=False), indent + "  "
    if len(text) < 100 or not any(isinstance(part, dict | list) for part in parts):
        return text
    names = [f'"{name}": ' for name in value] if isinstance(value, dict) else [""] * len(value)
    lines = [inner + name + written(part, inner) for name, part in zip(names, parts, strict=True)]
    return text[0] + "\n" + ",\n".join(lines) + f"\n{indent}{text[-1]}"


if __name__ == "__main__":
    vectors = json.loads(VECTORS.read_bytes())
    VECTORS.write_bytes(f"{written(vectors | {'expected': expected(vectors['given'])})}\n".encode())
