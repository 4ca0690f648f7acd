import pytest

from muster.api.node import Address
from muster.node import network

FOUND = [
    Address(*line.split())
    for line in (
        "lo 127.0.0.1/8",
        "eth0 10.0.0.5/24",
        "eth1 169.254.0.7/16",
        "eth10 10.1.0.5/24",
        "wlo1 192.168.1.5/24",
        "wlo1 192.168.1.200/32",
        "docker0 172.17.0.1/16",
        "cni0 10.244.0.1/24",
        "kube-ipvs0 10.96.0.1/32",
    )
]


@pytest.mark.parametrize(
    ("method", "chosen"),
    [
        ("first-found", "192.168.1.5"),
        ("interface=eth.*", "10.1.0.5"),
        ("interface=eth1", ""),
        ("interface=absent, docker0", "172.17.0.1"),
        ("cidr=10.0.0.0/24", "10.0.0.5"),
        ("cidr=192.168.1.128/25,10.0.0.9/24", "192.168.1.200"),
        ("cidr=127.0.0.0/8", ""),
        ("can-reach=127.0.0.1", "127.0.0.1"),
    ],
)
def test_each_detection_method_chooses_its_address(method, chosen):
    assert network.detector(method)(FOUND) == chosen


def test_the_kernel_lists_loopback():
    assert Address("lo", "127.0.0.1/8") in network.addresses()


def test_the_gateway_is_that_of_the_cheapest_default_route(tmp_path):
    rows = [
        "Iface Destination Gateway Flags RefCnt Use Metric Mask",
        "eth0 0000000A 0900000A 3 0 0 0 00FFFFFF",
    ]
    (tmp_path / "none").write_text("\n".join(rows))
    rows += ["wlo1 00000000 0101A8C0 3 0 0 600 00000000", "eth0 00000000 0100000A 3 0 0 100 00000000"]
    (tmp_path / "two").write_text("\n".join(rows))
    assert [network.gateway(tmp_path / name) for name in ("none", "two", "absent")] == ["", "10.0.0.1", ""]
