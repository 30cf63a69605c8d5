import gzip
import io
import random
import subprocess
import sys
import tarfile
import zipfile

import pytest

from envsnap.bundle import limits
from envsnap.bundle.errors import BundleError
from envsnap.errors import EnvsnapError
from envsnap.sources import raw
from envsnap.sources.importing import import_report
from envsnap.sources.load import load
from tests.reports.samples import ARGV, COMMAND, FLAT, ISSUE, LOG
from tests.support.cli import envsnap, shown
from tests.support.pastes import essence

SECRET = "plum" + "Tree" + "8841x"


@pytest.fixture
def saved(tmp_path):
    def save(content, name="input.bin"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return str(tmp_path / name)

    return save


def zipped(files):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return packed.getvalue()


@pytest.mark.parametrize(
    "encode",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: ("\ufeff" + text).encode("utf-16-be"),
        lambda text: text.encode("utf-16-le"),
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("cp1252", errors="replace"),
        lambda text: text.encode("gb18030"),
        lambda text: gzip.compress(text.encode()),
        lambda text: zipped({"a/report.txt": text, "__MACOSX/._report.txt": b"\0\5\x16"}),
    ],
    ids=["utf-16", "utf-16-be", "no-bom", "utf-8-bom", "cp1252", "gb18030", "gzip", "zip"],
)
def test_text_however_it_was_saved(saved, encode):
    assert essence(load(saved(encode(ISSUE))).recording) == essence(load(saved(ISSUE)).recording)


def test_a_zip_of_a_reports_parts(saved):
    snapshot = load(
        saved(zipped({"env.txt": FLAT, "run.sh": COMMAND, "log": LOG}))
    ).recording.snapshot
    assert (snapshot.command.argv, snapshot.failure.exception) == (ARGV, "KeyError")


@pytest.mark.parametrize("name", ["b.zst", "b.zip"])
def test_a_bundle_is_known_by_its_content_also_behind_a_link(saved, tmp_path, site, name):
    data = import_report([saved(ISSUE)], tmp_path / name).attach.read_bytes()
    site.answer("/moved", b"", 302, {"Location": site.answer("/files/1/x", data)})
    for source in (saved(data, "notes.txt"), f"{site.url}/moved"):
        loaded = load(source)
        assert (loaded.bundle.format_version, loaded.recording.snapshot.origin) == (1, "import")
    with pytest.raises(BundleError, match="cut short"):
        load(saved(data[:-20]))


def test_a_link_to_a_log_is_recorded_without_its_query(site):
    site.answer(f"/a.log?sig={SECRET}", gzip.compress(LOG.encode()))
    report = load(f"{site.url}/a.log?sig={SECRET}").recording.snapshot.report
    assert report.url == f"{site.url}/a.log"


def tarred():
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        archive.addfile(tarfile.TarInfo("log"))
    return packed.getvalue()


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (b"", "empty"),
        (b"Dear all, lunch is at noon.\n", "no report"),
        (random.Random(1).randbytes(5000), "not text"),
        (tarred(), "not text"),
        (gzip.compress(LOG.encode())[:-12], "cut short"),
        (zipped({f"{n}.log": LOG for n in range(21)}), "more than 20 files"),
    ],
    ids=["empty", "prose", "binary", "tar", "cut-gzip", "many-files"],
)
def test_what_is_refused_and_why(saved, content, said):
    with pytest.raises(EnvsnapError, match=said):
        load(saved(content))


def test_what_cannot_be_read(tmp_path, site):
    site.answer("/short", b"abc", headers={"Content-Length": 10})
    sources = {
        str(tmp_path / "absent"): "cannot read",
        str(tmp_path): "cannot read",
        f"{site.url}/absent": "404",
        f"{site.url}/short": "broke off",
        "http://[": "not a valid link",
    }
    for source, said in sources.items():
        with pytest.raises(EnvsnapError, match=said):
            load(source)


def test_m2_input_is_bounded(saved, site, monkeypatch):
    monkeypatch.setattr(raw, "MAX_INPUT_BYTES", len(LOG) - 1)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(LOG.encode())))
    declared = site.answer("/declared", LOG.encode())
    undeclared = site.answer("/undeclared", LOG.encode(), headers={"Content-Length": None})
    for source in (saved(LOG), "-", declared, undeclared):
        with pytest.raises(EnvsnapError, match="large"):
            load(source)


def test_m2_packed_text_and_its_lines_are_bounded(saved, monkeypatch):
    monkeypatch.setattr(limits, "MAX_TEXT_BYTES", 4000)
    monkeypatch.setattr(limits, "MAX_LINE_BYTES", 1000)
    for content in (gzip.compress(LOG.encode() * 9), zipped({"a": LOG * 9}), LOG + "x" * 1001):
        with pytest.raises(EnvsnapError, match="too large"):
            load(saved(content))


@pytest.mark.parametrize(
    "where",
    [
        f"vllm serve a/b --api-k {SECRET}",
        f"export HF_TOKEN={SECRET}\nvllm serve a/b",
        f"docker run -e MY_PASSWORD={SECRET} vllm/vllm-openai a/b",
        f"from vllm import LLM\nLLM('a/b', hf_token='{SECRET}')",
        f"I call it with curl -H 'Authorization: Bearer {SECRET}' and it fails.",
    ],
    ids=["flag", "export", "docker", "code", "prose"],
)
def test_r5_a_secret_anywhere_in_the_text_is_reported_and_removed_from_the_log(saved, where):
    log = f"INFO 08-02 09:00:00 [a.py:1] got {SECRET} from a client\n{LOG}"
    recording = load(saved(f"{where}\n\n{log}")).recording
    assert SECRET not in repr(recording)
    assert recording.snapshot.report.exposed_secrets


def test_masked_values_are_no_exposed_secrets(saved):
    text = f"export HF_TOKEN=$HF_TOKEN\nvllm serve a/b --api-key EMPTY --hf-token '***'\n\n{ISSUE}"
    assert load(saved(text)).recording.snapshot.report.exposed_secrets == ()


def test_opening_a_bundle_imports_no_reader_of_reports(saved, tmp_path):
    bundle = import_report([saved(LOG)], tmp_path / "b.zip").attach
    code = (
        "import sys; from envsnap.sources.load import load; load(sys.argv[1]); print(*sys.modules)"
    )
    modules = subprocess.check_output([sys.executable, "-c", code, bundle], text=True).split()
    assert not {"envsnap.reports", "envsnap.redact", "envsnap.net"} & set(modules)


def test_the_import_command(saved, tmp_path):
    output = tmp_path / "report.zst"
    parts = (saved(FLAT, "env.txt"), "-", saved(f"vllm serve a/b --api-key {SECRET}\n", "run.sh"))
    options = ("-o", output, "--date", "2025-08-02", "--also", "rope.py")
    done = envsnap("import", *parts, *options, input=LOG, expect=0)
    assert done.stdout == f"{output}\n"
    assert "KeyError" in done.stderr
    document = shown(output)
    assert (document["origin"], document["engine"]["model"]) == ("import", "a/b")
    assert "secret-in-report" in {finding["id"] for finding in document["findings"]}
    recording = load(str(output)).recording
    assert recording.snapshot.report.date == "2025-08-02"
    assert not [text for text in (SECRET, "rope.py") if text in repr(recording) + done.stderr]


def test_import_overwrites_nothing_and_writes_nothing_for_bad_input(saved, tmp_path):
    bundle = import_report([saved(LOG)], tmp_path / "b.zst").attach
    with pytest.raises(EnvsnapError, match="exists already"):
        import_report([saved(LOG)], bundle)
    for source, said in ((str(bundle), "is a bundle already"), (saved("hello\n"), "no report")):
        with pytest.raises(EnvsnapError, match=said):
            import_report([source], tmp_path / "new.zst")
    assert not (tmp_path / "new.zst").exists()
