"""The routes that a follower uses, of a vLLM server with two ranks and the ckptd back end.

tests/vllm/test_serving.py holds it against the real server.
"""

import json

from support.mocks import Mock

FIRST = "the first version"


class VllmMock(Mock):
    """`faults` lists what would have harmed a real engine or its users."""

    def __init__(self):
        super().__init__(self._answer)
        self.backend, self.misfits, self.unloadable, self.faults = "ckptd", set(), set(), []
        self.restart()

    def restart(self):
        self.held, self.label, self.paused = [FIRST, FIRST], "default", False
        self._active, self._failed, self._incomplete = False, False, [False, False]

    def _answer(self, request):
        route = getattr(self, "_" + request.target[1:].partition("?")[0], None)
        if not route:
            return 404, b'{"detail": "Not Found"}', {}
        try:
            return 200, json.dumps(route(**json.loads(request.body or "{}")) or {}).encode(), {}
        except RuntimeError as error:
            return 500, json.dumps({"error": {"message": str(error)}}).encode(), {}

    def _require(self, condition, text):
        """vLLM leaves the second rank's reply unread when the first one fails."""
        if not condition:
            self.faults.append(text)
            raise RuntimeError(text)

    def _server_info(self):
        return {
            "vllm_config": {"weight_transfer_config": self.backend and {"backend": self.backend}}
        }

    def _weight_info(self):
        return {"weight_version": self.label}

    def _is_paused(self):
        return {"is_paused": self.paused}

    def _pause(self):
        self.paused = True

    def _resume(self):
        if self.held != [FIRST if self.label == "default" else self.label] * 2:
            self.faults.append(f"resumed as {self.label} with {self.held}")
        self.paused = False

    def _collective_rpc(self, method):
        self._require(method == "has_incomplete_weight_update", "no such method")
        return {"results": [str(flag) for flag in self._incomplete]}

    def _init_weight_transfer_engine(self, init_info):
        self._require(self.backend == "ckptd", "another back end")
        if init_info["version"] in self.misfits:
            raise RuntimeError("the tensor w is absent")

    def _start_weight_update(self):
        self._require(not self._active, "an update is already active")
        self._active, self._failed, self._incomplete = True, True, [True, True]

    def _update_weights(self, update_info):
        self._require(self._active, "no update is active")
        if not self.paused:
            self.faults.append("updated while serving")
        version = update_info["version"] or FIRST
        self._failed = version in self.unloadable and self.held[1] != version
        self.held = [version, "a mixture" if self._failed else version]

    def _finish_weight_update(self, weight_version=None):
        self._require(self._active, "no update is active")
        self._active, self._incomplete = False, [False, self._failed]
        if self._failed:
            raise RuntimeError("the server has gone")
        self.label = weight_version or self.label
