"""Finding a published model's files. A mock stands in for the client's downloads."""

import errno
from pathlib import Path
from unittest import mock

import huggingface_hub
import pytest
from huggingface_hub import constants, errors

from sestet.nets.published.repository import Repository

NAME, COMMIT = "someone/model", "a" * 40
# Before release 1, the client has only the second class.
NO_SUCH_FILE = getattr(errors, "RemoteEntryNotFoundError", errors.EntryNotFoundError)


def http_error(status, kind=errors.HfHubHTTPError):
    return kind("It failed.", response=mock.Mock(status_code=status, headers={}))


def no_answer(cause):
    """What the client raises if it cannot ask the Hub about a file that is not in the cache."""
    error = errors.LocalEntryNotFoundError("It failed.")
    error.__cause__ = cause
    return error


class Hub:
    """Serves `files` at `COMMIT`, and keeps the cache as the client does."""

    def __init__(self, cache):
        self.files = {"config.json", "model.safetensors", "1_Pooling/config.json"}
        self.failure, self.requests = None, []
        self.cache = cache / "models--someone--model"

    def download(self, name, file, revision):
        self.requests.append((file, revision))
        path = self.cache / "snapshots" / COMMIT / file
        if path.exists():
            return str(path)
        if self.failure:
            raise self.failure
        write(self.cache / "refs" / "main", COMMIT)
        if file not in self.files:
            write(self.cache / ".no_exist" / COMMIT / file, "")
            raise http_error(404, NO_SUCH_FILE)
        return str(write(path, "{}"))


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


@pytest.fixture
def hub(monkeypatch, tmp_path):
    hub = Hub(tmp_path)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(constants, "HF_ASSETS_CACHE", str(tmp_path / "assets"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", hub.download)
    return hub


class ReadTimeout(Exception):
    """Like httpx's, which is no OSError."""


OUTAGES = {
    "429": no_answer(http_error(429)),
    "503": no_answer(http_error(503)),
    "no connection": no_answer(ConnectionRefusedError()),
    "no cause": no_answer(None),
    "502 during a download": http_error(502),
    "timeout during a download": ReadTimeout(),
    "reset during a download": ConnectionResetError(errno.ECONNRESET, "Reset"),
}


@pytest.mark.parametrize("outage", OUTAGES)
def test_an_outage_is_reported_as_one(hub, outage):
    repository = Repository(NAME, None)
    repository.find("config.json")
    hub.failure = OUTAGES[outage]
    with pytest.raises(ConnectionError, match=r"Hub cannot be reached.* model\.safetensors of"):
        repository.weights("model")
    with pytest.raises(ConnectionError, match=r"Hub cannot be reached.* modules\.json of"):
        repository.find("modules.json")
    hub.failure = None
    assert repository.weights("model").endswith("model.safetensors")


@pytest.mark.parametrize(
    "files", [["config.json", "modules.json"], ["modules.json", "config.json"]]
)
def test_what_was_looked_up_before_is_known_during_an_outage(hub, files):
    def look_up():
        repository = Repository(NAME, None)
        return {file: repository.find(file) for file in files}

    before = look_up()
    assert before["config.json"]
    assert before["modules.json"] is None
    hub.failure = OUTAGES["503"]
    assert look_up() == before


def test_the_hub_is_asked_once_for_a_file_that_a_commit_lacks(hub):
    repository = Repository(NAME, None)
    for file in ["config.json", "modules.json", "modules.json"]:
        repository.find(file)
    assert hub.requests == [("config.json", None), ("modules.json", COMMIT)]


def test_a_mirror_says_that_a_file_is_absent_with_a_plain_404(hub):
    hub.failure = no_answer(http_error(404))
    with pytest.raises(FileNotFoundError, match="Check the name and revision"):
        Repository(NAME, None).read_json("config.json")
    write(hub.cache / "snapshots" / COMMIT / "config.json", "{}")
    for status in (404, 503):
        hub.failure = no_answer(http_error(status))
        repository = Repository(NAME, None)
        repository.find("config.json")
        assert repository.find("modules.json") is None
    hub.failure = None  # The Hub's own answer counts for more than a mirror's.
    hub.files.add("modules.json")
    assert repository.find("modules.json")


def test_a_branch_may_have_gained_a_file(hub):
    assert Repository(NAME, None).find("modules.json") is None
    hub.files.add("modules.json")
    assert Repository(NAME, None).find("modules.json")


def test_offline_the_cache_is_all_that_there_is(hub, monkeypatch):
    Repository(NAME, None).find("config.json")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    hub.failure = no_answer(errors.OfflineModeIsEnabled())
    repository = Repository(NAME, None)
    assert repository.read_json("config.json") == {}
    assert repository.find("modules.json") is None
    with pytest.raises(FileNotFoundError, match="HF_HUB_OFFLINE is set, so only the cache"):
        repository.weights("model")


@pytest.mark.parametrize(
    ("failure", "kind", "message"),
    [
        (http_error(401, errors.RepositoryNotFoundError), FileNotFoundError, "Check the name"),
        (http_error(404, errors.RevisionNotFoundError), FileNotFoundError, "no revision 'v2'"),
        (http_error(403, errors.GatedRepoError), PermissionError, "is gated.*HF_TOKEN"),
        (no_answer(http_error(403)), PermissionError, r"refused access.*HTTP 403"),
        (OSError(errno.ENOSPC, "No space left"), OSError, r"^\[Errno \d+\] No space left$"),
        (errors.HFValidationError("A bad name."), ValueError, "^A bad name"),
    ],
)
def test_other_failures_are_not_called_outages(hub, failure, kind, message):
    hub.failure = failure
    with pytest.raises(kind, match=message):
        Repository(NAME, "v2").find("config.json")


@pytest.mark.parametrize(
    "first", ["config.json", "1_Pooling/config.json", "./1_Pooling//config.json"]
)
def test_the_first_file_pins_the_commit(hub, first):
    repository = Repository(NAME, "main")
    assert Path(repository.find(first)) == hub.cache / "snapshots" / COMMIT / first
    assert repository.revision == COMMIT
    repository.weights("model")
    assert hub.requests[-1] == ("model.safetensors", COMMIT)


def test_a_folder_has_subfolders_and_no_revision(tmp_path):
    write(tmp_path / "1_Pooling" / "config.json", '{"a": 1}')
    repository = Repository(tmp_path, None)
    assert repository.read_json("1_Pooling/config.json") == {"a": 1}
    assert repository.find("2_Dense/config.json") is None
    assert repository.revision is None


@pytest.mark.parametrize("file", ["../a.json", "a/../../b", "/a.json", r"..\a", "C:a", "", "."])
def test_a_path_that_leaves_the_repository_is_refused(hub, tmp_path, file):
    for source in (NAME, tmp_path):
        with pytest.raises(ValueError, match="is not the path of a file inside"):
            Repository(source, None).find(file)
    assert not hub.requests
