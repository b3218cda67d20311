import random
import struct

import pytest

from pyagent.wire.data.packed import P32, P64, pack, pack_all
from pyagent.wire.data.words import pack_words, unpack_words
from pyagent.wire.errors import WireError

VECTORS = {0: "00", 63: "3f", 64: "c000", -1: "7f", -64: "40", -65: "bf7f", 429389: "cd9a1a", 0x7FFFFFFF: "ffffffff07"}


@pytest.mark.parametrize(("value", "packed"), VECTORS.items())
def test_gatords_vectors(value, packed):
    assert pack(value).hex() == P32.build(value).hex() == packed
    assert P32.parse(bytes.fromhex(packed)) == P64.parse(bytes.fromhex(packed)) == value


def test_an_unsigned_value_is_packed_as_signed():
    assert P64.build(0xFFFFFFFFFFFFFE00).hex() == "807c"


@pytest.mark.parametrize("seed", range(3))
def test_bulk_and_single_packing_agree_at_every_width(seed):
    chance = random.Random(seed)
    edges = [sign * (1 << bits) + step for bits in range(64) for sign in (1, -1) for step in (-2, -1, 0, 1)]
    values = edges + [chance.getrandbits(chance.randint(1, 63)) * chance.choice((1, -1)) for _ in range(40_000)]
    values = [value for value in values if -(1 << 63) <= value < 1 << 63]
    chance.shuffle(values)
    packed = pack_all(values)
    assert pack_words(struct.pack(f"<{len(values)}q", *values)) == packed
    assert unpack_words(packed).tolist() == values
    assert [P64.parse(pack(value)) for value in values[:2000]] == values[:2000]


@pytest.mark.parametrize("packed", [b"\x80", b"\x80" * 10 + b"\x01"])
@pytest.mark.parametrize("unpack", [unpack_words, P64.parse])
def test_broken_integers_are_refused(unpack, packed):
    with pytest.raises(WireError):
        unpack(packed)
