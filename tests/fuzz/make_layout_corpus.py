"""Writes the seeds of corpus/layout. Run it with tests/ on PYTHONPATH."""

import json
from pathlib import Path

from support import strategy as ms
from support.strategy import Cut

PLAIN = {"w": Cut((2, 2, 2), ((0, 1), -1), -1), "h.1.w": Cut((2, 4), (1, 0), stages=(0, 1))}
SPECIAL = {"w": Cut((2,), (0, -1), rows=(20, 4)), "h.1.w": Cut((2,), (0, -1), field=3)}
RULES = [
    {"match": "w", "split": [["a", "b"]], "parts": [16, 8], "unit": 4, "repeat": True, "stage": 1},
    {"match": "a*m.w", "split": ["a"], "uneven": "pad", "pad_to": 10, "size": 24},
    {"match": "*", "split": ["b", "a"], "uneven": "ceil", "unit": 5},
]
LAYERS = {"match": "h.*.", "per_stage": [1, 1, 0, 2], "segments": 2, "local_numbers": True}
COPY = {"file_name": "a.safetensors", "storage_rank": 0, "rank_group": [0, 1]}
DOCUMENTS = {
    "rules": {"mesh": [["a", 2], ["b", 2]], "stages": 2, "layers": LAYERS, "rules": RULES},
    "mindformers": {
        "state_dict_metadata": {"w": {"global_shape": [24, 12], "axis_fragmentations": [2, 1]}},
        "storage_data": {"('w', (0,))": [COPY]},
    },
    "pytorch": {"w": {"saved_offsets": [0, 0]}},
    "name-map": {"h.*.*": "layers.*.*", "w": "./v"},
    "index": {"weight_map": {"w": "a.safetensors"}},
}


def main():
    seeds = {name: json.dumps(document).encode() for name, document in DOCUMENTS.items()}
    seeds["group"] = ms.group_file([0, 1])
    for name, strategy in ("plain", PLAIN), ("special", SPECIAL):
        seeds[f"{name}-protobuf"] = ms.as_protobuf(strategy)
        seeds[f"{name}-json"] = ms.as_json(strategy, shapes=dict.fromkeys(strategy, (24, 12)))
        seeds[f"{name}-dict"] = ms.as_predict_dict(strategy)
    folder = Path(__file__).parent / "corpus/layout"
    folder.mkdir(exist_ok=True)
    for name, content in seeds.items():
        (folder / name).write_bytes(content)


if __name__ == "__main__":
    main()
