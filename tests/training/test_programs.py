import logging
import os
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest

import surefoot
from surefoot.core import programs
from surefoot.core.programs import jit32


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """Where our cache lies, for a user who has given JAX none."""
    wanted = {"jax_compilation_cache_dir": None, "jax_persistent_cache_min_compile_time_secs": 0}
    before = {name: getattr(jax.config, name) for name in wanted}
    monkeypatch.setattr(programs, "user_cache_path", lambda name: tmp_path / name)

    def use(values):
        for name, value in values.items():
            jax.config.update(name, value)
        programs.reset_cache()
        programs._our_folder.cache_clear()

    use(wanted)
    yield tmp_path / "surefoot" / "jax"
    use(before)


def compile_ours():
    return jit32(lambda x: x + 1)(1.0)


def settings():
    return dict(jax.config.values), warnings.showwarning, [*warnings.filters], dict(os.environ)


def test_our_programs_are_kept_and_the_users_are_not(folder):
    before = settings()
    jax.jit(lambda x: x * 2)(1.0)
    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(lambda _: compile_ours(), range(8))) == [2] * 8
    jax.jit(lambda x: x * 3)(1.0)
    assert len(list(folder.iterdir())) == 1
    assert settings() == before


def test_the_users_log_hears_nothing_of_our_cache(folder, caplog):
    with caplog.at_level(logging.INFO):
        compile_ours()
        assert "cache" not in caplog.text
        programs.reset_cache()
    assert "Resetting cache" in caplog.text


@pytest.mark.parametrize("setting", [(programs._FOLDER, ""), (programs._LEAST_TIME, 30)])
def test_the_user_can_turn_the_cache_off(folder, setting, monkeypatch):
    monkeypatch.setattr(programs, "_WORTH_KEEPING", 0)
    jax.config.update(*setting)
    compile_ours()
    assert not list(folder.glob("*"))


def test_a_folder_that_is_set_during_our_call_stays(folder, tmp_path):
    jit32(lambda x: jax.config.update(programs._FOLDER, str(tmp_path)) or x)(1.0)
    assert jax.config.jax_compilation_cache_dir == str(tmp_path)


def test_a_user_with_no_home_goes_without_a_cache(folder, monkeypatch):
    def homeless(name):
        raise RuntimeError("could not determine the home directory")

    monkeypatch.setattr(programs, "user_cache_path", homeless)
    assert compile_ours() == 2


def test_the_users_own_folder_comes_first(folder, tmp_path):
    jax.config.update("jax_compilation_cache_dir", str(tmp_path / "own"))
    compile_ours()
    assert len(list((tmp_path / "own").iterdir())) == 1
    assert not folder.exists()


@pytest.mark.parametrize("action", ["error", "ignore", "default"])
def test_a_truncated_entry_is_written_again(folder, action):
    compile_ours()
    (entry,) = folder.iterdir()
    entry.write_bytes(entry.read_bytes()[:9])
    shown = []
    with warnings.catch_warnings():  # as outside pytest, which records warnings its own way
        warnings.simplefilter(action)
        warnings.showwarning = lambda message, *_: shown.append(message)
        assert [compile_ours(), compile_ours()] == [2, 2]
    assert entry.stat().st_size > 9
    assert not shown


def test_the_entries_that_were_used_last_are_kept(folder, monkeypatch):
    folder.mkdir(parents=True)
    for age, name in enumerate(["a-cache", "b-cache", "c-cache"]):
        (folder / name).write_bytes(b"1234")
        os.utime(folder / name, (age, age))
    monkeypatch.setattr(programs, "_CACHE_BYTES", 10)
    compile_ours()
    assert sorted(entry.name for entry in folder.glob("?-cache")) == ["b-cache", "c-cache"]


def test_products_are_in_single_precision_whatever_jax_is_set_to():
    traced = []

    def product(x):
        traced.append(str(jax.make_jaxpr(lambda x: x @ x)(x)))
        return x

    with jax.enable_x64(True), jax.default_matmul_precision("bfloat16"):
        assert jit32(product)(np.eye(2)).dtype == np.float32
    assert "HIGHEST" in traced[0]


@pytest.mark.parametrize("device", ["abacus", "cpu:99", "cpu:first", "cpu:-1", ""])
def test_a_missing_device_is_refused_before_anything_is_written(device, tmp_path):
    with pytest.raises(surefoot.SurefootError, match=f"no device '{device}'"):
        surefoot.train("CartPole-v1", 100, out=tmp_path / "run", device=device)
    assert not list(tmp_path.iterdir())


def test_every_program_of_a_run_is_on_the_device_that_was_asked_for(tmp_path):
    code = """
import jax, optax, surefoot

jit, used = jax.jit, set()
def watched(function, **options):
    def call(*arguments):
        result = compiled(*arguments)
        used.update((function.__name__, x.device.id) for x in jax.tree.leaves(result))
        return result
    compiled = jit(function, **options)
    return call if function.__module__.startswith("surefoot") else compiled
jax.jit = watched
surefoot.train("CartPole-v1", 400, device="cpu:1", net_arch=[8], critic_updates=5, eval_episodes=0)
assert {("_run", 1), ("_fit", 1)} <= used and {device for _, device in used} == {1}, used
"""
    env = os.environ | {"JAX_NUM_CPU_DEVICES": "2"}
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, env=env, check=True)
