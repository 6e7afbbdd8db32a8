"""Each of Ray's private names that we use still does what we use it for.

`has_autoscaler`, `autoscaler_refused` and `error_of_trial` are also tested where they matter, in
test_cluster.py and test_run_folder.py. `bind_replica_to_its_node` is tested in test_serving.py.
"""

import gc
import inspect
import os

import pytest
import ray.data
import ray.tune
from ray._private import node, ray_constants, services, utils, worker
from ray.tune.execution import class_cache
from ray.util.placement_group import placement_group, remove_placement_group

from cxr_ray.cluster import ray_internals


def test_binding_to_loopback_decides_the_address_of_a_node(monkeypatch):
    monkeypatch.setattr(ray_constants, "ENABLE_RAY_CLUSTER", True)
    monkeypatch.setattr(ray._private.worker, "_global_node", None)
    with ray_internals.bind_to_loopback():
        assert services.get_node_ip_address() == "127.0.0.1"
        assert not ray_constants.ENABLE_RAY_CLUSTER
    assert "ENABLE_RAY_CLUSTER" in inspect.getsource(services.get_node_ip_address)


def test_ray_still_asks_whether_it_can_start_its_metrics_agents():
    with ray_internals.start_without_metrics_agents():
        assert isinstance(utils.get_dashboard_dependency_error(), ImportError)
    assert "get_dashboard_dependency_error()" in inspect.getsource(services) + inspect.getsource(
        node
    )


def test_the_working_folder_is_not_uploaded_under_uv(monkeypatch):
    monkeypatch.setattr("ray._private.ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV", True)
    hook = "ray._private.runtime_env.uv_runtime_env_hook"
    monkeypatch.setattr(f"{hook}._get_uv_run_cmdline", lambda: ["uv", "run", "study.py"])
    monkeypatch.setattr(f"{hook}.hook", lambda environment: {"working_dir": "."})
    assert worker._maybe_modify_runtime_env({}, False) == {"working_dir": "."}
    with ray_internals.skip_upload_under_uv():
        assert worker._maybe_modify_runtime_env({}, False) == {}


def test_tune_does_not_copy_aws_keys_into_its_actors(monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "the-secret")

    def settings_of_actors():
        return str(class_cache._ActorClassCache().get(type("Trainable", (), {}))._default_options)

    assert "the-secret" in settings_of_actors()
    with ray_internals.keep_aws_keys_from_tune():
        assert "the-secret" not in settings_of_actors()


def test_each_cluster_gets_its_own_token(monkeypatch):
    loader = ray._raylet.AuthenticationTokenLoader.instance()
    tokens = []
    for token in ("first", "second"):
        with monkeypatch.context() as patch, ray_internals.fresh_token():
            patch.setitem(os.environ, "RAY_AUTH_MODE", "token")
            patch.setitem(os.environ, "RAY_AUTH_TOKEN", token)
            tokens.append(str(loader.get_token_for_http_header()))
    assert "first" in tokens[0] and "second" in tokens[1]


def test_a_private_ray_has_no_autoscaler_and_shows_its_node(one_ray):
    (state,) = ray_internals.cluster_status().cluster_resource_state.node_states
    assert state.total_resources["CPU"] >= 1 and not ray_internals.has_autoscaler()
    request = placement_group([{"CPU": 10_000}])
    assert not ray_internals.autoscaler_refused(request.id.hex())
    remove_placement_group(request)


def test_blocks_come_as_tables_and_an_error_comes_through(one_ray):
    blocks = ray_internals.blocks_as_they_finish(ray.data.range(6, override_num_blocks=3))
    assert sorted(value for block in blocks for value in block["id"].to_pylist()) == list(range(6))
    with pytest.raises(Exception, match="ZeroDivisionError"):
        list(ray_internals.blocks_as_they_finish(ray.data.range(1).map(lambda row: 1 / 0)))


def test_workers_import_our_start_module(one_ray):
    assert ray.get(ray.remote(lambda: gc.get_threshold()[0]).remote()) == 100_000
