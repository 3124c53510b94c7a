"""Real clusters, which listen on 127.0.0.1 and talk to nothing else."""

import ipaddress
import os
import sys
import tempfile
import warnings
from pathlib import Path

import pytest

HELPERS = [
    str(Path(__file__).parents[1] / name) for name in ("clusters", "lance_plugin", "xgboost_plugin")
]
sys.path += HELPERS


def assert_on_loopback(pids):
    psutil = pytest.importorskip("psutil")
    sockets = [each for each in psutil.net_connections() if each.pid in pids]
    assert sockets
    for address in (end.ip for each in sockets for end in (each.laddr, each.raddr) if end):
        assert ipaddress.ip_address(address.removeprefix("::ffff:")).is_loopback, sockets


def children():
    return {child.pid for child in pytest.importorskip("psutil").Process().children(recursive=True)}


@pytest.fixture(scope="session")
def ray_home():
    """Ray keeps its access token here, and every later cluster of this process needs the same."""
    with tempfile.TemporaryDirectory() as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        yield home


@pytest.fixture(scope="module")
def ray(ray_home):
    """Two workers. With a bootstrap file and no TPUs, Ray asks no cloud what it runs on."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", os.getenv("XDG_CACHE_HOME", str(Path.home() / ".cache")))
        patch.setenv("HOME", ray_home)
        patch.setenv("PYTHONPATH", os.pathsep.join([*HELPERS, os.environ.get("PYTHONPATH", "")]))
        for switch in (
            "ENABLE_WINDOWS_OR_OSX_CLUSTER",
            "USAGE_STATS_ENABLED",
            "ENABLE_UV_RUN_RUNTIME_ENV",
        ):
            patch.setenv(f"RAY_{switch}", "0")
        patch.delenv("RAY_USE_TLS", raising=False)
        with warnings.catch_warnings(action="ignore"):
            ray = pytest.importorskip("ray")
            assert not ray._private.ray_constants.ENABLE_RAY_CLUSTER, "Ray was imported too early"
            cluster = ray.init(
                address="local",
                include_dashboard=False,
                num_cpus=2,
                num_gpus=0,
                resources={"TPU": 0},
                object_store_memory=200 << 20,
                _temp_dir=ray_home,
            )
        try:
            patch.setenv("RAY_ADDRESS", cluster.address_info["gcs_address"])
            assert_on_loopback(children() | {os.getpid()})
            yield ray
            assert_on_loopback(children())
        finally:
            with warnings.catch_warnings(action="ignore"):
                ray.shutdown()


@pytest.fixture(scope="module")
def dask():
    distributed = pytest.importorskip("distributed")
    options = {"n_workers": 3, "threads_per_worker": 1, "processes": True}
    quiet = {
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0", "dashboard": False},
    }
    with (
        distributed.LocalCluster(host="127.0.0.1", **options, **quiet) as cluster,
        distributed.Client(cluster) as client,
    ):
        assert_on_loopback(children() | {os.getpid()})
        yield client
