import random

import pytest

from thl.mysql.client.packets import PacketSplitter

FULL = 0xFFFFFF


def framed(payload):
    parts = [payload[at : at + FULL] for at in range(0, len(payload) + 1, FULL)]
    return b"".join(len(part).to_bytes(3, "little") + b"\7" + part for part in parts)


@pytest.mark.parametrize("seed", range(20))
def test_payloads_come_whole_however_the_link_cuts_them(seed):
    rng = random.Random(seed)
    payloads = [rng.randbytes(rng.choice([0, 1, 3, 4, 5, 300])) for _ in range(50)]
    if seed < 5:
        payloads.insert(20, rng.randbytes([FULL - 1, FULL, FULL + 1, 2 * FULL, 2 * FULL + 9][seed]))
    data, splitter, found, at = b"".join(map(framed, payloads)), PacketSplitter(), [], 0
    while at < len(data):
        size = rng.choice([1, 2, 5, 700, len(data) // 9])
        found += splitter.feed(data[at : at + size])
        at += size
    assert found == payloads
    assert splitter.pending_bytes == 0
