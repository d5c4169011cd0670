"""Credentials that rotate. MinIO issues and checks them, and mocks on loopback hand them out."""

import datetime
import json
import os
import urllib.parse

import pytest

from support import st
from support.mocks import refusal
from support.server import wait_until
from support.tensors import assert_identical, patterned_model

ROLE = "arn:aws:iam::000000000000:role/ckptd"


class Issuer:
    """Hands out `current`, and stands before the store to refuse what has expired."""

    def __init__(self, store, mock, folder):
        self.store, self.folder, self.asked_at = store, folder, []
        self.issued, self.expired, self.lifetime, self.away = [], set(), 3600, False
        self.service, self.front = mock(self._hand_out), mock(self._guard)
        self.rotate()

    def rotate(self):
        sts = self.store.objects.client("sts")
        self.current = sts.assume_role(RoleArn=ROLE, RoleSessionName="test")["Credentials"]
        self.issued.append(self.current)
        self.proof = f"proof+of/identity={len(self.issued)}"
        self._replace("token", self.proof + "\n")
        self._replace(
            "credentials",
            "[default]\naws_access_key_id = other\naws_secret_access_key = other\n\n"
            "[ckptd] \r\n# aws_access_key_id = old\r\n"
            f"aws_access_key_id={self.current['AccessKeyId']}\r\n"
            f"AWS_SECRET_ACCESS_KEY : {self.current['SecretAccessKey']}\r\n"
            f"aws_session_token = {self.current['SessionToken']}\r\n"
            "[last]\naws_session_token = other",
        )

    def expire(self):
        # The new ones come first, or background work could be handed the expired ones again.
        old = self.current["SessionToken"]
        self.rotate()
        self.expired.add(old)

    def _replace(self, name, text):
        (self.folder / "new").write_text(text)
        (self.folder / "new").replace(self.folder / name)

    def _guard(self, request):
        if request.headers["x-amz-security-token"] in self.expired:
            return refusal(400, "ExpiredToken", "The provided token has expired.")
        return request.forward(self.store.objects.port)

    def _hand_out(self, request):
        if self.away:
            return 500, b"", {}
        self.asked_at.append(datetime.datetime.now(datetime.UTC))
        end = self.asked_at[-1] + datetime.timedelta(seconds=self.lifetime)
        fields = self.current | {"Expiration": end.strftime("%Y-%m-%dT%H:%M:%SZ")}
        if request.method == "GET":
            if request.headers["Authorization"] != self.proof:
                return 401, b"", {}
            fields["Token"] = fields.pop("SessionToken")
            return 200, json.dumps(fields).encode(), {}
        wanted = {"Action": "AssumeRoleWithWebIdentity", "Version": "2011-06-15", "RoleArn": ROLE}
        wanted |= {"RoleSessionName": "ckptd", "WebIdentityToken": self.proof}
        if dict(urllib.parse.parse_qsl(request.body.decode())) != wanted:
            return 400, b"", {}
        text = "".join(f"<{name}>{value}</{name}>" for name, value in fields.items())
        for name in ["Credentials", f"{wanted['Action']}Result", f"{wanted['Action']}Response"]:
            text = f"<{name}>\n{text}\n</{name}>"
        return 200, text.encode(), {}

    def variables(self, source):
        return {
            "file": {
                "AWS_SHARED_CREDENTIALS_FILE": str(self.folder / "credentials"),
                "AWS_PROFILE": "ckptd",
            },
            "web": {
                "AWS_WEB_IDENTITY_TOKEN_FILE": str(self.folder / "token"),
                "AWS_ROLE_ARN": ROLE,
                "AWS_ENDPOINT_URL_STS": self.service.url,
            },
            "container": {
                "AWS_CONTAINER_CREDENTIALS_FULL_URI": f"{self.service.url}/v1/credentials",
                "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE": str(self.folder / "token"),
            },
        }[source]

    def backend(self, source, **more):
        env = {"AWS_ACCESS_KEY_ID": "", "AWS_SECRET_ACCESS_KEY": ""} | self.variables(source)
        return self.store.backend(endpoint=self.front.url, **env | more)

    def assert_no_secret_in(self, text):
        assert "proof+of" not in text
        for issued in self.issued:
            assert issued["SecretAccessKey"] not in text and issued["SessionToken"] not in text


@pytest.fixture
def issuer(store, mock, tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    return Issuer(store, mock, tmp_path)


def round_trip(server, name, tensors=None):
    model = patterned_model({f"{tensors or name}{n}": (256, 256) for n in range(6)})
    server.put(f"r/{name}", st.dumps(model), 201)
    assert_identical(server.weights(f"r/{name}"), model)


@pytest.mark.parametrize("source", ["file", "web", "container"])
def test_expired_credentials_are_replaced_and_no_request_fails(issuer, launch, source):
    server = launch(backend=issuer.backend(source))
    round_trip(server, "first")
    issuer.expire()
    server.get("/readyz")
    issuer.expire()
    round_trip(server, "second")
    issuer.expire()
    # A repeated upload begins with HEAD, whose refusal has no body to say why.
    round_trip(server, "again", tensors="second")
    assert len(issuer.service.seen) == (0 if source == "file" else 4)
    issuer.assert_no_secret_in(server.log())


@pytest.mark.parametrize("source", ["web", "container"])
def test_credentials_are_replaced_before_they_expire(issuer, launch, source):
    issuer.lifetime = 12
    server = launch(backend=issuer.backend(source))
    issuer.rotate()

    def uses_the_new_ones():
        server.get("/readyz")
        token = issuer.front.seen[-1].headers["x-amz-security-token"]
        return token == issuer.current["SessionToken"]

    wait_until(uses_the_new_ones)
    assert issuer.asked_at[1] - issuer.asked_at[0] < datetime.timedelta(seconds=11)


def test_the_old_credentials_serve_while_their_source_is_away(issuer, launch):
    issuer.lifetime = 4
    server = launch(backend=issuer.backend("container"))
    issuer.away = True
    wait_until(lambda: server.get("/readyz") and "the old ones stay in use" in server.log())
    round_trip(server, "meanwhile")

    issuer.expire()
    server.get("/readyz", 503)
    assert "ExpiredToken" in server.log()
    issuer.away = False
    wait_until(lambda: server.get("/readyz", None).ok)
    assert server.log().count("the old ones stay in use") == 1
    issuer.assert_no_secret_in(server.log())


def test_a_container_token_may_be_in_a_variable(issuer, launch):
    token = {"AWS_CONTAINER_AUTHORIZATION_TOKEN": issuer.proof}
    backend = issuer.backend("container", AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE="", **token)
    round_trip(launch(backend=backend), "v")


def test_fixed_keys_come_first(issuer, launch, store):
    others = issuer.variables("web") | issuer.variables("container")
    round_trip(launch(backend=store.backend(**others)), "v")
    assert issuer.service.seen == []


def sts_error(message):
    error = f"<Error><Code>InvalidIdentityToken</Code><Message>{message}</Message></Error>"
    return 400, f"<ErrorResponse>{error}</ErrorResponse>".encode(), {}


BAD_ANSWERS = {
    "InvalidIdentityToken: No provider": ("web", lambda issuer: sts_error("No provider")),
    "the token was refused": ("web", lambda issuer: sts_error(f"'{issuer.proof}' is bad")),
    "holds no credentials": (
        "container",
        lambda issuer: (200, f'{{"Token": {issuer.current["SecretAccessKey"]}'.encode(), {}),
    ),
    "line break": (
        "container",
        lambda issuer: (200, rb'{"AccessKeyId": "a", "SecretAccessKey": "b", "Token": "c\nd"}', {}),
    ),
    "answered 307": ("container", lambda issuer: (307, b"", {"Location": issuer.front.url})),
}


@pytest.mark.parametrize("cause", BAD_ANSWERS)
def test_a_bad_answer_is_named_at_start_without_a_secret(issuer, launch, cause):
    source, answer = BAD_ANSWERS[cause]
    issuer.service.answer = lambda request: answer(issuer)
    with pytest.raises(RuntimeError, match=f"credentials through AWS_.*{cause}") as failure:
        launch(backend=issuer.backend(source))
    issuer.assert_no_secret_in(str(failure.value))
    assert issuer.front.seen == []


def test_a_missing_profile_or_file_is_named_at_start(issuer, launch):
    with pytest.raises(RuntimeError, match=r"under \[absent\]; AWS_PROFILE"):
        launch(backend=issuer.backend("file", AWS_PROFILE="absent"))
    (issuer.folder / "token").unlink()
    with pytest.raises(RuntimeError, match=r"AWS_WEB_IDENTITY_TOKEN_FILE.*token does not exist"):
        launch(backend=issuer.backend("web"))
