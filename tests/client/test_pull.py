"""A pull leaves the folder with one version's weights, and harms nobody else's files."""

from concurrent.futures import ThreadPoolExecutor

import pytest

import ckptd
from ckptd import cli
from ckptd.pulled import PulledFolder
from support import st, tar
from support.tensors import patterned_model


def weights(step):
    return st.dumps(patterned_model({"w": (8, 600)}, step=step))


OLD = {"config.json": b"{ }", "model.safetensors": weights("old"), "extra/notes.txt": b"old"}
NEW = {"config.json": b"{}", "model-00001-of-00001.safetensors": weights("new")}


@pytest.fixture
def out(server, tmp_path):
    server.put("r/old", tar.dumps(OLD))
    server.put("r/new", tar.dumps(NEW))
    (tmp_path / "out").mkdir()
    return tmp_path / "out"


def held(folder):
    files = [path for path in folder.rglob("*") if path.is_file()]
    found = {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}
    found.pop(".ckptd-pulled.json", None)
    return found


def test_a_pull_replaces_an_earlier_one_and_nothing_else(client, out):
    (out / "mine.txt").write_bytes(b"mine")
    client.pull("r/old", out)
    client.pull("r/new", out)
    assert held(out) == NEW | {"mine.txt": b"mine"} and not (out / "extra").exists()
    assert {file["path"] for file in client.push(out, "r/again")["files"]} == set(held(out))


@pytest.mark.parametrize(
    ("version", "name", "content"),
    [
        ("new", "model.safetensors", b"found first"),
        ("new", "pytorch_model.bin", b"found too"),
        ("new", "config.json", b"[]"),
        ("old", "model.safetensors", weights("mine")),
    ],
    ids=range(4),
)
def test_files_of_others_stop_a_pull(client, out, version, name, content):
    (out / name).write_bytes(content)
    with pytest.raises(ckptd.FileInTheWay, match=name):
        client.pull(f"r/{version}", out)
    assert held(out) == {name: content}


def test_weights_that_were_saved_over_a_pull_are_not_its_own(client, out):
    client.pull("r/old", out)
    (out / "model.safetensors").write_bytes(b"trained further")
    with pytest.raises(ckptd.FileInTheWay):
        client.pull("r/new", out)
    assert held(out) == OLD | {"model.safetensors": b"trained further"}


def test_equal_files_are_taken_over(client, out):
    (out / "model.safetensors").write_bytes(OLD["model.safetensors"])
    client.pull("r/old", out)
    client.pull("r/new", out)
    assert held(out) == NEW


def test_a_failed_pull_leaves_the_earlier_one_whole(client, relay, out):
    client.pull("r/old", out)
    relay.faults["down"] = [(10_000, "flip")]
    with pytest.raises(ckptd.VerificationError):
        ckptd.Client(relay.url, jobs=1).pull("r/new", out)
    assert {name: data for name, data in held(out).items() if name[0] != "."} == OLD
    client.pull("r/old", out)
    assert held(out) == OLD


def test_a_pull_that_another_has_overtaken_leaves_that_one_whole(client, out):
    sizes = {path: len(content) for path, content in OLD.items()}
    slow = PulledFolder(out, "old", sizes)
    for path, content in OLD.items():
        slow.waiting(path).write_bytes(content)
    client.pull("r/new", out)
    with pytest.raises(ckptd.Error, match="another pull"):
        slow.finish()
    assert held(out) == NEW


def test_ranks_of_a_view_add_up_and_replace_other_weights(server, client, out):
    client.pull("r/old", out)
    for size in (4, 2):
        name = f"tp{size}"
        server.put_layout(
            name, {"mesh": [["tp", size]], "rules": [{"match": "*", "split": ["tp"]}]}
        )
        with ThreadPoolExecutor(size) as ranks:
            pulls = [
                ranks.submit(client.pull_view, "r/new", out, layout=name, rank=rank % size)
                for rank in range(2 * size)
            ]
        wanted = {pull.result().name for pull in pulls}
        assert len(wanted) == size and set(held(out)) == wanted | {"config.json", "extra/notes.txt"}


def test_further_ranks_of_others_stop_a_pull_but_unrelated_weights_do_not(server, client, tmp_path):
    server.put("r/v?layout=replicated&ranks=1", tar.dumps({"rank_0/net.safetensors": weights("a")}))
    (tmp_path / "out/rank_1").mkdir(parents=True)
    (tmp_path / "out/rank_1/net.safetensors").write_bytes(b"mine")
    with pytest.raises(ckptd.FileInTheWay, match="rank_1"):
        client.pull("r/v", tmp_path / "out")
    assert client.pull_view("r/v", tmp_path / "out/rank_1").exists()


def test_an_open_version_is_pulled_only_on_request(server, out, capsys):
    server.put("r/open/files/rank_0/net.safetensors", weights("a"))
    command = ["--url", server.url, "pull", "r/open", str(out)]
    assert cli.main(command) == 1 and "--allow-open" in capsys.readouterr().err
    assert held(out) == {}
    assert cli.main([*command, "--allow-open"]) == 0
    assert held(out) == {"rank_0/net.safetensors": weights("a")}
