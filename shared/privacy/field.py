"""Exact arithmetic on arrays in PINE's field, and on polynomials at its roots of unity."""

from functools import cache

import numpy as np

from dares.shared.arrays import Array

MODULUS, GENERATOR, GENERATOR_ORDER = 4293918721, 3925978153, 2**20


def reduced(numbers: Array) -> Array:
    """Field elements are held as uint64, in which the product of two has room."""
    result: Array = numbers - numbers // MODULUS * MODULUS  # NumPy's % is three times as slow
    return result.astype(np.uint64, copy=False)


def signed(elements: Array) -> Array:
    """The field's upper half stands for negative numbers."""
    numbers = elements.astype(np.int64, copy=False)
    result: Array = numbers - (numbers + MODULUS // 2) // MODULUS * MODULUS
    return result


def dot(left: Array, right: Array) -> Array:
    return reduced(reduced(left * right).sum(-1))


def product(left: Array, right: Array) -> Array:
    """Of matrices. `left` is cut into digits so short that float64 keeps each sum exact."""
    width, factor = 21 - (left.shape[-1] - 1).bit_length(), right.astype("d")
    top, *shifts = range(31 // width * width, -1, -width)
    total = reduced(((left >> top).astype("d") @ factor).astype(np.int64))
    for shift in shifts:
        digits = (left >> shift & (1 << width) - 1).astype("d")
        total = reduced((total << width) + (digits @ factor).astype(np.int64).view(np.uint64))
    return total


def row_products(left: Array, right: Array) -> Array:
    """Of each row of one with each of the other. An honest vector's need no digits."""
    if left is right and np.vdot(small := signed(left).astype("d"), small) < 2**52:
        return reduced((small @ small.mT).astype(np.int64))
    return product(left, right.mT)


def powers(bases: Array, count: int) -> Array:
    """[bases, count], from the power 0 on."""
    result, highest = np.ones((len(bases), count + 1), np.uint64), 1
    result[:, 1] = bases
    while highest < count - 1:
        more = result[:, highest + 1 : 2 * highest + 1]
        np.multiply(result[:, 1 : 1 + more.shape[1]], result[:, highest, None], out=more)
        more %= MODULUS
        highest *= 2
    return result[:, :count]


@cache
def _root_powers(points: int) -> Array:
    """[2 points - 1, points]: the powers of each root of unity."""
    root = np.array([pow(GENERATOR, GENERATOR_ORDER // points, MODULUS)], np.uint64)
    return powers(powers(root, points)[0], 2 * points - 1).T


@cache
def summed_powers(points: int, start: int, stop: int) -> Array:
    return reduced(_root_powers(points)[:, start:stop].sum(1))


@cache
def lagrange_basis(points: int) -> Array:
    """Column k has the coefficients of the polynomial that is 1 at root k, and 0 at the others."""
    return reduced(_root_powers(points)[-np.arange(points) % points] * pow(points, -1, MODULUS))
