import os

import numpy as np
import pytest
from child import linux_only, run_child

import fastprob as fp
from fastprob._native import runtime
from fastprob._runtime.defaults import default_threads, default_tier


@pytest.mark.parametrize(("asked", "given"), [(1, 1), (np.int8(5), 5), (256, 256), (10**30, 256)])
def test_set_num_threads(asked, given):
    fp.set_num_threads(asked)
    assert fp.get_num_threads() == given


@pytest.mark.parametrize(
    ("n", "error"),
    [(0, ValueError), (-1, ValueError), (2.0, TypeError), (True, TypeError), (None, TypeError)],
)
def test_set_num_threads_refuses(n, error):
    with pytest.raises(error, match="n must be"):
        fp.set_num_threads(n)


def test_show_config(capsys, tier, threads):
    fp.show_config()
    text = capsys.readouterr().out
    assert fp.__version__ in text
    assert f"SIMD tier: {tier} " in text
    assert f"Threads:   {threads}\n" in text


def test_features_can_be_switched_off(capsys):
    found = runtime.features()
    assert runtime.get_features() == found
    for kept in (found, found[1:], []):
        runtime.set_features(kept)
        fp.show_config()
        assert f"Features:  {', '.join(kept) or 'none'}\n" in capsys.readouterr().out


def test_a_feature_that_the_cpu_lacks_stays_off():
    runtime.set_features(["dotprod", "avx_vnni"])
    assert set(runtime.get_features()) == {"dotprod", "avx_vnni"} & set(runtime.features())


def test_tier_is_the_fastest_unless_named():
    assert default_tier({}) == default_tier({"FASTPROB_SIMD": ""}) == runtime.tiers()[-1]
    assert default_tier({"FASTPROB_SIMD": runtime.tiers()[0].upper()}) == runtime.tiers()[0]
    with pytest.raises(ValueError, match=f"FASTPROB_SIMD='mmx'.*{runtime.tiers()[0]}"):
        default_tier({"FASTPROB_SIMD": "mmx"})


def test_variables_take_effect_on_import():
    tier = runtime.tiers()[0]
    text = run_child("import fastprob; fastprob.show_config()", FASTPROB_SIMD=tier, FASTPROB_NUM_THREADS="7")
    assert f"SIMD tier: {tier} " in text
    assert "Threads:   7\n" in text


def test_thread_variables():
    assert default_threads({"FASTPROB_NUM_THREADS": "5", "OMP_NUM_THREADS": "3"}) == 5
    assert default_threads({"FASTPROB_NUM_THREADS": "", "OMP_NUM_THREADS": " 3,2"}) == 3
    assert default_threads({"OMP_NUM_THREADS": "many"}) == default_threads({})


@pytest.mark.parametrize("value", ["0", "-1", "2.5", "all"])
def test_bad_thread_variable(value):
    with pytest.raises(ValueError, match=f"FASTPROB_NUM_THREADS.*{value}"):
        default_threads({"FASTPROB_NUM_THREADS": value})


V1 = {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}


@linux_only
@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        (None, {}, 16),
        ("0::/", {}, 16),
        ("0::/", {"cpu.max": "max 100000"}, 16),
        ("0::/", {"cpu.max": "250000 100000"}, 3),
        ("0::/", {"cpu.max": "1000 100000"}, 1),
        ("0::/", {"cpu.max": "6400000 100000"}, 16),
        ("0::/pod/a:b", {"pod/cpu.max": "200000 100000", "pod/a:b/cpu.max": "400000 100000"}, 2),
        ("0::/pod/app", {"pod/other/cpu.max": "100000 100000"}, 16),
        ("2:cpu,cpuacct:/\n0::/", V1, 16),
        ("3:cpuset:/x\n2:cpu,cpuacct:/docker/1f", {**V1, "cpu/cpu.cfs_quota_us": "400000"}, 4),
        ("1:cpu:/job", {**V1, "cpu/job/cpu.cfs_quota_us": "100000", "cpu/job/cpu.cfs_period_us": "50000"}, 2),
    ],
)
def test_affinity_and_cgroup_quota_set_the_default(tmp_path, monkeypatch, membership, files, expected):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(16)))
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    if membership:
        files["proc/self/cgroup"] = membership
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert default_threads({}, tmp_path) == expected


@pytest.mark.parametrize("imports", ["fastprob, threadpoolctl", "threadpoolctl, fastprob"])
def test_threadpoolctl_sees_and_limits_the_pool(imports):
    code = f"""
        import {imports}
        fastprob.set_num_threads(5)
        (pool,) = [info for info in threadpoolctl.threadpool_info() if info["user_api"] == "fastprob"]
        assert pool["version"] == fastprob.__version__
        print(pool["num_threads"])
        for limits in [2, {{"fastprob": 3}}, {{"blas": 1}}]:
            with threadpoolctl.threadpool_limits(limits):
                print(fastprob.get_num_threads())
        print(fastprob.get_num_threads())
    """
    assert run_child(code).split() == ["5", "2", "3", "5", "5"]


def test_import_loads_only_numpy():
    code = """
        import sys, numpy
        before = set(sys.modules)
        import fastprob
        print(*{name.partition(".")[0] for name in set(sys.modules) - before} - sys.stdlib_module_names)
    """
    assert {name for name in run_child(code).split() if "cython" not in name} <= {"fastprob", "numpy"}
