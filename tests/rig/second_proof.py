"""The second client's prover: "Proof" in docs/protocol.md, with that section's names."""

import hmac
import math
from itertools import islice
from operator import mul
from typing import NamedTuple

from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

MODULUS = 4293918721


class Proved(NamedTuple):
    share: list[int]
    public: bytes
    proof: bytes
    # Steps on the way, for the vectors:
    y: list[int]
    joint: list[int]
    six: list[list[int]]  # the proofs before they are masked


def as_bytes(numbers):
    return b"".join(number.to_bytes(4, "little") for number in numbers)


def bits(value, count):
    return [value >> place & 1 for place in range(count)]


def stream(seed, usage, binder):
    """A function that reads so many more bytes."""
    k = hmac.digest(seed, bytes([7, 1, 255, 255, 16, 5, 0, usage]) + binder, "sha256")
    cipher = Cipher(algorithms.AES(k[:16]), modes.CTR(k[16:])).encryptor()
    return lambda count: cipher.update(bytes(count))


def elements(seed, usage, binder):
    read = stream(seed, usage, binder)
    while True:
        if (number := int.from_bytes(read(4), "little")) < MODULUS:
            yield number


def derive(seed, usage, binder):
    return stream(seed, usage, binder)(32)


def minus(numbers, mask):
    return [(number - other) % MODULUS for number, other in zip(numbers, mask, strict=False)]


def projection(x, read):
    data = read(math.ceil(len(x) / 4))
    signs = [(-1, 0, 0, 1)[byte >> shift & 3] for byte in data for shift in (0, 2, 4, 6)]
    return sum(map(mul, signs, x))


def length_table(n):
    """`P` and `chunk`."""
    points = 1
    while 4 * points**2 <= n + 4 and points < 128:
        points *= 2
    return points, math.ceil(n / (points - 1))


def filled(entries, count):
    return entries + [0] * (count - len(entries))


def table_proof(entries, points, columns, wires, *, squares):
    table = filled([*islice(wires, columns), *entries], points * columns)
    omega, scale = pow(3925978153, 2**20 // points, MODULUS), pow(points, -1, MODULUS)
    back = [scale * pow(omega, -r, MODULUS) % MODULUS for r in range(points)]
    inverse = [[back[r * k % points] for r in range(points)] for k in range(points)]
    f = [
        [sum(map(mul, row, column)) % MODULUS for row in inverse]
        for column in (table[c::columns] for c in range(columns))
    ]
    # Row k of each has the coefficients of the power k, in all of its polynomials.
    left, right = (
        [*zip(*side, strict=True)] for side in ((f, f) if squares else (f[::2], f[1::2]))
    )
    g = [0] * (2 * points - 1)
    for i in range(points):
        for j in range(points):
            g[i + j] = (g[i + j] + sum(map(mul, left[i], right[j]))) % MODULUS
    return table[:columns] + g


def prove(x, nonce, seeds):
    s0, s1, s2, s3, s4, s5, s6 = seeds
    mask = [*islice(elements(s0, 1, bytes([1])), len(x) + 1644)]

    def parts(m, usage, a, b):
        server = derive(a, usage, bytes([0]) + nonce + as_bytes(minus(m, mask)))
        return server + derive(b, usage, bytes([1]) + nonce + as_bytes(mask[: len(m)]))

    square = sum(number**2 for number in x)
    norm = bits(square, 22) + bits(1883**2 - square, 22)
    first = parts(x + norm, 10, s4, s2)
    signs = stream(derive(bytes(32), 9, first), 8, b"")
    y = [projection(x, signs) for _ in range(100)]
    checks = [bit for each in y for bit in (*bits(each + 16383, 15), 1)]
    second = parts(x + norm + checks, 7, s5, s3)
    public, share = first + second, minus(x + norm + checks, mask)
    joint = [*islice(elements(derive(bytes(32), 6, second), 3, bytes([4])), 12)]

    wires = elements(s6, 4, bytes([2, 4]))
    six = [table_proof(x, *length_table(len(x)), wires, squares=True) for _ in range(2)]
    for t in range(4):
        pairs = []
        for i, b in enumerate(norm + checks):
            pairs += [pow(joint[3 * t], i, MODULUS) * b, b - 1]
        entries = filled(pairs, 29 * 114) + [0, 1] * 100
        six.append(table_proof(entries, 32, 114, wires, squares=False))
    joined = [element for each in six for element in each]
    proofs = minus(joined, elements(s1, 2, bytes([2, 4, 1])))
    return Proved(share, public, as_bytes(share[-1644:] + proofs) + s4 + s5 + public, y, joint, six)
