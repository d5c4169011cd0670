"""The guide "Run the server", run as it is written."""

from support import guides, programs, st
from support.tensors import assert_identical, patterned_model


def test_a_model_is_stored_guarded_backed_up_and_restored(tmp_path):
    model = patterned_model({"large": (300, 300), "small": (3,)})
    (tmp_path / "model.safetensors").write_bytes(st.dumps(model))

    printed = guides.run("run-the-server.md", tmp_path, f"127.0.0.1:{programs.free_port()}")

    assert_identical(st.loads((tmp_path / "copy.safetensors").read_bytes()), model)
    assert (tmp_path / "exported/model.safetensors").read_bytes() == st.dumps(model)
    for word in ("forbidden", "free_bytes", "damaged_blobs", "index_fault"):
        assert f'"{word}"' in printed
    assert "\nckptd_versions 1\n" in (tmp_path / "metrics.txt").read_text()
