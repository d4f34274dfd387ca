import random
from ipaddress import ip_network

import pytest

from limitgate._core.view import IPV6
from limitgate._request.networks import UNLISTED, Networks


def random_network(chance):
    """Few leading bits vary, so that many networks nest, touch or are equal."""
    width = chance.choice((32, 128))
    length = chance.choice((0, 1, 2, 3, 4, 5, width - 1, width))
    number = (chance.getrandbits(5) << width - 5) | chance.choice((0, 1, (1 << width - 5) - 1))
    return ip_network((number.to_bytes(width // 8), length), strict=False)


def span(network):
    flag = IPV6 if network.version == 6 else 0
    return range(int(network[0]) + flag, int(network[-1]) + flag + 1)


@pytest.mark.parametrize("seed", range(5))
def test_the_rank_is_that_of_the_first_list_with_the_address(seed):
    chance = random.Random(seed)
    for _ in range(100):
        lists = [[random_network(chance) for _ in range(chance.randrange(5))] for _ in range(4)]
        networks = Networks(lists)
        spans = [(rank, span(each)) for rank, listed in enumerate(lists) for each in listed]
        edges = {edge + step for _, s in spans for edge in (s.start, s.stop) for step in (-1, 0)}
        for number in {-1, *edges}:
            expected = min((rank for rank, s in spans if number in s), default=UNLISTED)
            assert networks.rank(number) == expected, (lists, number)
