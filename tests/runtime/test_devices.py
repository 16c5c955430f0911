"""Several devices, and several processes, against one device."""

import os
import socket
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxbasics as jb
from tests.runtime import spread_sweep


@pytest.fixture(scope="module")
def alone():
    return spread_sweep.sweeps(shard="rows")


def launch(devices, *arguments):
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": str(devices), "JAX_PLATFORMS": "cpu"}
    command = [sys.executable, spread_sweep.__file__, *map(str, arguments)]
    return subprocess.Popen(command, env=environment)


def check(processes, paths, alone):
    try:
        assert [process.wait(timeout=600) for process in processes] == [0] * len(processes)
    finally:
        for process in processes:
            process.kill()
    for path in paths:
        with np.load(path) as spread:
            assert spread["devices"] == 4
            assert spread["transfer"] < spread_sweep.ROWS // 2, "the rows left their devices"
            for name, expected in alone.items():
                assert_allclose(spread[f"rows/{name}"], expected, rtol=2e-4)
                if "scores" in name:
                    assert_allclose(spread[f"candidates/{name}"], expected, rtol=2e-4)


def test_four_devices(tmp_path, alone):
    check([launch(4, tmp_path / "out.npz")], [tmp_path / "out.npz"], alone)


def test_two_processes(tmp_path, alone):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    paths = [tmp_path / f"{host}.npz" for host in range(2)]
    check([launch(2, path, address, 2, host) for host, path in enumerate(paths)], paths, alone)


def test_only_linear_models_divide_their_rows(table):
    with pytest.raises(ValueError, match="linear models"):
        jb.sweep(jb.KNeighborsRegressor(3), {"k": [1, 3]}, *table[:2], shard="rows")
