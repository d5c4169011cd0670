"""Which config.json belongs to a model, and what differs between two."""

import json

import pytest

from ckptd.configs import changed_setting, read_settings
from support import st
from support.tensors import patterned_model

CONFIGS = {
    "": {"rope_theta": 1, "transformers_version": "5.1"},
    "resaved/": {"rope_theta": 1, "transformers_version": "5.2"},
    "longer/": {"rope_theta": 2},
    "longer/bare/": None,
}


def push(client, home, configs):
    for folder, config in configs.items():
        (home / folder).mkdir(parents=True, exist_ok=True)
        (home / folder / "model.safetensors").write_bytes(st.dumps(patterned_model({"w": (4, 4)})))
        if config:
            (home / folder / "config.json").write_text(json.dumps(config))
    client.push(home, "r/v")


@pytest.mark.parametrize(
    ("model", "changed"),
    [("resaved", None), ("longer", "rope_theta"), ("longer/bare", "rope_theta")],
)
def test_a_model_has_the_config_beside_it_or_nearest_above(client, tmp_path, model, changed):
    push(client, tmp_path / "out", CONFIGS)
    main, own = (read_settings(client, "r/v", name) for name in (None, model))
    assert main == {"rope_theta": 1} and changed_setting(main, own) == changed


def test_the_main_model_may_lie_in_a_folder(client, tmp_path):
    push(client, tmp_path / "out", {"longer/": CONFIGS["longer/"]})
    assert read_settings(client, "r/v", None) == {"rope_theta": 2}


def test_a_model_with_no_config_fits_any(client, tmp_path):
    push(client, tmp_path / "out", {"": None})
    assert changed_setting(read_settings(client, "r/v", None), {"rope_theta": 1}) is None
