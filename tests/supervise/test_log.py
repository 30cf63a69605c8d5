import re

import pytest

from envsnap.failure.root_cause import root_cause
from envsnap.model.run import Sample
from envsnap.supervise.journal import Journal
from envsnap.supervise.log import BoundedLog
from envsnap.supervise.spool import LOG, Spool
from envsnap.supervise.timeline import MOST_SAMPLES, Timeline

KIB = 1024
FILLER = b"".join(b"INFO step %06d of the run went well\n" % n for n in range(20_000))
GAP = re.compile(rb"\[envsnap: (\d+) bytes left out\]\n")


def traceback(error, depth=3):
    frames = b'  File "engine.py", line 1, in step\n    run()\n' * depth
    return b"Traceback (most recent call last):\n" + frames + error + b"\n"


def bounded(data, chunk=50_001):
    log = BoundedLog(head=16 * KIB, middle=512 * KIB, tail=64 * KIB)
    for at in range(0, len(data), chunk):
        log.write(data[at : at + chunk])
    return log


def test_a_short_log_is_whole():
    log = bounded(FILLER[:500_000])
    assert (log.value(), log.dropped_bytes) == (FILLER[:500_000], 0)


@pytest.mark.parametrize("chunk", [997, 65_536, 10**8])
def test_r14_keeps_start_end_and_the_failure_between(chunk):
    failure = traceback(b"ValueError: bad shape", depth=300)
    data = b"first\n" + FILLER * 4 + failure + FILLER * 4 + b"last"
    log = bounded(data, chunk)
    kept = log.value()
    assert len(kept) < 400 * KIB
    assert kept.startswith(b"first\n") and kept.endswith(b"last") and failure in kept
    assert set(GAP.sub(b"", kept).splitlines()) <= set(data.splitlines())
    assert sum(map(int, GAP.findall(kept))) == log.dropped_bytes
    assert len(GAP.sub(b"", kept)) + log.dropped_bytes == len(data)
    assert root_cause(kept.decode()).message == "bad shape"


def test_a_repeated_error_does_not_crowd_out_a_new_one():
    noise = b"".join(traceback(b"TimeoutError: client %d left" % n) for n in range(20_000))
    assert b"KeyError: 'rope'" in bounded(noise + traceback(b"KeyError: 'rope'") + noise).value()


def test_r14_endless_different_errors_stay_bounded():
    words = (
        str(n).encode().translate(bytes.maketrans(b"0123456789", b"GHIJKLMNOP"))
        for n in range(50_000)
    )
    assert len(bounded(b"".join(traceback(b"KeyError: " + w) for w in words)).value()) < 900 * KIB


@pytest.mark.parametrize("separator", [b"\n", b"\r", b" "])
def test_r5_no_cut_splits_a_word(separator):
    word = b"hf_" + b"Zq9" * 11
    for shift in range(0, len(word), 5):
        kept = bounded(b"x" * shift + b" " + (word + separator) * 40_000).value()
        assert set(GAP.sub(b"", kept).split()) <= {word, b"x" * shift}


def test_r5_no_cut_leaves_a_keys_body_without_its_first_line():
    body = (b"QUJD" * 16 + b"\n") * 25
    key = b"-----BEGIN " + b"PRIVATE KEY-----\n" + body + b"-----END " + b"PRIVATE KEY-----\n"
    for count in range(700, 705):
        after_gap = GAP.split(bounded(key * count).value())[-1]
        assert after_gap.startswith(b"-----")


def test_r14_one_endless_word_stays_bounded():
    assert len(bounded(b"x" * 20_000_000).value()) < 700 * KIB


def test_r5_one_stream_does_not_split_a_line_of_the_other():
    journal = Journal(None)
    for stream, data in ((1, b"key=abc"), (2, b"warning\n"), (1, b"def\n"), (2, b"unfinished")):
        journal.add(stream, data)
    assert journal.log() == (b"warning\nkey=abcdef\nunfinished", 0)


def test_the_spool_is_bounded_too(tmp_path):
    spool = Spool(tmp_path)
    journal = Journal(spool)
    for _ in range(60):
        journal.add(1, FILLER)
        journal.catch_up()
        assert (tmp_path / LOG).stat().st_size < 16 * 2**20
    journal.add(1, b"last")
    journal.catch_up(final=True)
    assert spool.read(LOG).endswith(b"went well\nlast")
    spool.release()


def test_a_long_timeline_is_bounded_and_keeps_its_spike():
    timeline = Timeline()
    for second in range(0, 3_000_000, 100):
        timeline.add(Sample(second, 1, None, (9 if second == 123_400 else 2,)))
    assert MOST_SAMPLES // 3 < len(timeline.samples) <= MOST_SAMPLES
    assert [s.gpu_memory_bytes for s in timeline.samples].count((9,)) == 1
    assert timeline.samples[-1].seconds == 2_999_900
