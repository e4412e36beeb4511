"""The real command on a real cluster."""

import math
import signal
import sys
import textwrap
from statistics import geometric_mean

import pytest

from tests.cluster.client import TWO_ROUNDS, Client, wait_until
from tests.datasets.builders import write_parquet


def write_rows(folder, sizes):
    for number, size in enumerate(sizes):
        write_parquet(folder / f"part-{number}.parquet", {"id": list(range(size))})


def test_code_that_only_the_controller_has_runs_on_every_rank_and_the_rates_add_up(client):
    (client.folder / "main.py").write_text("from source import numbers\n")
    arguments = ["main.py:numbers", *client.source[1:], "--per-node", "2", "--budget", "12s"]
    arguments += ["--cluster", client.cluster.client_address]
    run = client.run(*client.privately(*client.command(*arguments, "--step-time", "1ms")))

    said = {tuple(each[:6]) for each in client.said()}
    assert said == {(rank, 4, rank, 4, rank % 2, 2) for rank in range(4)}
    assert not any(each[6].startswith(str(client.folder)) for each in client.said())
    assert {each[7] for each in client.said()} == {client.cluster.env.get("OMP_NUM_THREADS")}
    (result,), (spread,) = run["results"], run["cluster"]["spreads"]
    nodes = [client.cluster.head, client.cluster.worker]
    assert [node["node"] for node in spread["nodes"]] == nodes
    totals = {}
    for trial in result["trials"]:
        assert trial["node"] == nodes[trial["rank"] // 2]
        totals[trial["round"]] = totals.get(trial["round"], 0) + trial["rate"]
    assert result["rate"]["value"] == pytest.approx(geometric_mean(totals.values()))
    assert spread["synchronous_rate"]["value"] <= result["rate"]["value"]
    assert 0 < spread["synchronous_utilisation"] <= result["utilisation"] < 1
    assert result["settings"] == {"nodes": 2, "ranks": 4}


def test_a_dataset_is_shared_out_and_a_callers_own_connection_is_left_alone(client):
    write_rows(client.folder / "rows", [1000, 2000, 4000, 8000])
    script = f"""
        import feedrate, ray, signal
        from feedrate.model import runfile

        ray.init({client.cluster.address!r}, log_to_driver=False)
        kept, job = ray.put("kept"), ray.get_runtime_context().get_job_id()
        handler = signal.getsignal(signal.SIGTERM)
        run = feedrate.measure("rows", cluster="auto", nodes=2, epochs=1, budget="3m")
        assert (ray.get(kept), ray.get_runtime_context().get_job_id()) == ("kept", job)
        assert signal.getsignal(signal.SIGTERM) is handler
        print(runfile.encode(run))
    """
    run = client.run(sys.executable, "-c", TWO_ROUNDS + textwrap.dedent(script))

    (result,) = run["results"]
    assert result["status"] == "ok", result["reason"]
    # Each set of files has a size of its own.
    assert {(each["rank"], each["records"]) for each in result["trials"]} == {(0, 5000), (1, 10000)}
    assert result["epoch_records"] == run["dataset"]["records"] == 15000


def test_every_node_that_lacks_the_data_is_named(client):
    write_rows(client.folder / "rows", [10, 10])
    errors = client.run(*client.privately(*client.command("rows", "--nodes", "1,2")), code=2)
    assert "does not exist" in errors
    assert client.cluster.head in errors
    assert client.cluster.worker in errors


def test_a_live_function_runs_and_only_the_node_that_lacks_its_package_is_named(client):
    script = f"""
        import feedrate, json

        def make(rank):
            __import__("absent_package" if rank else "source")
            yield from range(10)

        try:
            feedrate.measure(make, cluster={client.cluster.address!r}, budget="3m")
        except feedrate.FeedrateError as error:
            print(json.dumps(str(error)))
    """
    error = client.run(*client.privately(sys.executable, "-c", textwrap.dedent(script)))
    assert "No module named 'absent_package'" in error
    assert client.cluster.worker in error
    assert client.cluster.head not in error


def test_too_few_nodes_are_an_error_also_after_a_join_that_crashed_on_the_head(client, crashes):
    (crashes / "first.crash").touch()
    address = client.cluster.client_address
    errors = client.measure(*client.source, "--cluster", address, "--nodes", "3", code=2)
    assert not (crashes / "first.crash").exists()
    assert "3 node(s) are needed" in errors
    assert "only 2" in errors


@pytest.mark.parametrize(
    ("address", "words"),
    [("127.0.0.1:9", "Cannot reach a Ray cluster at 127.0.0.1:9"), ("local", "never starts one")],
)
def test_an_address_without_a_cluster_is_an_error(client, address, words):
    assert words in client.measure(*client.source, "--cluster", address, code=2)


def test_a_server_that_is_not_ray_is_an_error(client):
    script = """
        import feedrate, json, socket, threading

        server = socket.create_server(("127.0.0.1", 0))
        threading.Thread(target=lambda: server.accept()[0].sendall(b"HTTP/1.1 400")).start()
        try:
            feedrate.measure(list, cluster=f"127.0.0.1:{server.getsockname()[1]}")
        except feedrate.FeedrateError as error:
            print(json.dumps(str(error)))
    """
    assert "not the dashboard's" in client.run(sys.executable, "-c", textwrap.dedent(script))


def test_ctrl_c_leaves_nothing_running_even_where_ranks_hang(client):
    (client.folder / "library").mkdir()
    (client.folder / "source.py").rename(client.folder / "library" / "elsewhere.py")
    arguments = ["elsewhere:numbers", *client.source[1:], "--arg", "hang=True", "--budget", "10m"]
    with client.started("env", "PYTHONPATH=library", *client.command(*arguments)) as process:
        wait_until(lambda: len(client.said()) == 2)
        assert client.leftovers()
        process.send_signal(signal.SIGINT)
        run = client.finish(process, 130)
    assert run["interrupted"]


def test_a_lost_node_fails_its_case_by_name_and_the_rest_is_kept(client):
    command = client.command(*client.source, "--nodes", "1,2", "--budget", "5m", "--steps", "50")
    lost, client.cluster.worker = client.cluster.worker, None
    with client.started(*command) as process:
        # The case on one node starts once that on two has finished a round.
        wait_until(lambda: any(each[1] == 1 for each in client.said()))
        client.cluster.kill_node(lost)
        (client.folder / "log.go").touch()
        one, two = client.finish(process, 1)["results"]
    assert one["status"] == "ok"
    assert math.isfinite(one["rate"]["value"])
    assert (two["status"], two["rate"]) == ("failed", None)
    assert lost in two["reason"]
    assert len(two["trials"]) == 2


def test_a_node_without_feedrate_is_named(cluster, tmp_path):
    client = Client(cluster, tmp_path)
    hiding = client.folder / "hiding"
    hiding.mkdir()
    (hiding / "sitecustomize.py").write_text("import sys; sys.modules['feedrate'] = None")
    bare = client.cluster.add_node(PYTHONPATH=str(hiding))
    try:
        errors = client.measure(*client.source, code=2)
    finally:
        cluster.kill_node(bare)
    assert f"node {bare}" in errors
    assert "pip install 'feedrate[ray]==" in errors
    assert client.said() == []
