"""The guides "Save and resume a job" and "Serve a model", run as they are written."""

import torch
from safetensors.torch import load, load_file

from support import guides, llms, st
from support.server import ROOT
from support.tensors import assert_identical


def test_a_job_saves_and_resumes_on_another_number_of_ranks(server, tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")

    printed = guides.run(
        "save-and-resume.md",
        tmp_path,
        f"127.0.0.1:{server.port}",
        left_out=("python3 -m venv",),
        GLOO_SOCKET_IFNAME="lo",
        OMP_NUM_THREADS=1,
    )

    assert [printed.count(f"step {step}: loss") for step in (5, 10, 15, 20)] == [1] * 4
    assert server.committed("tiny") == ["step-20", "step-15", "step-10", "step-5"]
    assert server.get("/v1/retention/tiny").json()["keep_last"] == 2
    saved = load(server.get("tiny/step-10/weights.safetensors").content)
    [file] = (tmp_path / "weights").glob("*.safetensors")
    pulled = load_file(file)
    assert set(pulled) == {f"model.{n}.{part}" for n in (0, 2) for part in ("weight", "bias")}
    for name, tensor in pulled.items():
        expected = saved[name].bfloat16() if tensor.numel() > 1 else saved[name]
        torch.testing.assert_close(tensor, expected, rtol=0, atol=0)


def test_a_model_is_loaded_and_then_replaced(server, tmp_path):
    config = llms.CONFIGS["llama-tied"]
    first = llms.weights(config)
    tuned = first | {"model.norm.weight": first["model.norm.weight"][::-1].copy()}
    for name, tensors in (("my-model", first), ("my-tuned-model", tuned)):
        (tmp_path / name).mkdir()
        for path, content in llms.folder(config, tensors).items():
            (tmp_path / name / path).write_bytes(content)

    printed = guides.run(
        "serve-a-model.md",
        tmp_path,
        f"127.0.0.1:{server.port}",
        left_out=("vllm serve",),
        HF_HOME=tmp_path / "hf",
    )

    assert f"{sum(tensor.size for tensor in first.values())} parameters" in printed
    assert "model.norm.weight" in printed
    rank = st.loads((tmp_path / "model-rank-1-part-0.safetensors").read_bytes())
    assert_identical(rank, server.weights("chat/v1", "engine=vllm&tp=2&rank=1"))
    assert_identical(server.weights("chat/prod"), tuned)
