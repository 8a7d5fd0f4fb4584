"""Following logs that these tests make. A pipe stands in for /dev/kmsg."""

import os
import shutil
from contextlib import closing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from closeknit.health.follow import Cursor, RingCopies, follow


def append(path, text):
    with path.open("a") as file:
        file.write(text)


def rename(path):
    path.rename(f"{path}.1")
    path.touch()


def copy_and_truncate(path):
    path.with_suffix(".1").unlink(missing_ok=True)
    shutil.copy(path, f"{path}.1")
    os.truncate(path, 0)


@settings(deadline=None)
@given(st.lists(st.tuples(st.sampled_from([None, rename, copy_and_truncate]), st.booleans())))
def test_each_line_comes_once_across_rotations_and_restarts(tmp_path_factory, steps):
    path = tmp_path_factory.mktemp("logs") / "kern"
    path.write_text("first\n")
    follower = follow(path, Cursor(), rebooted=False)
    assert list(follower.lines()) == ["first"]
    for number, (rotate, restart) in enumerate(steps):
        append(path, f"before {number}\n")
        if rotate:
            rotate(path)
        append(path, f"after {number}\n")
        if restart:
            follower.close()
            follower = follow(path, follower.cursor, rebooted=False)
        assert list(follower.lines()) == [f"before {number}", f"after {number}"]
    follower.close()


def test_a_half_written_line_waits_and_a_rotated_file_is_still_heard(tmp_path):
    path = tmp_path / "kern"
    path.write_text("one\ntw")
    with closing(follow(path, Cursor(), rebooted=False)) as follower:
        assert list(follower.lines()) == ["one"]
        old = path.rename(tmp_path / "old")
        assert list(follower.lines()) == []
        path.write_text("three\n")
        assert list(follower.lines()) == ["three"]
        append(old, "o\n")
        assert list(follower.lines()) == ["two"]


@pytest.mark.parametrize(("rebooted", "first"), [(False, 2), (True, 0)])
def test_the_kernels_ring_resumes_by_sequence_unless_it_is_a_new_boots(tmp_path, rebooted, first):
    path = tmp_path / "ring"
    os.mkfifo(path)
    records = [f"6,{number},100,-;text" for number in range(4)]
    with closing(follow(path, Cursor(2), rebooted)) as follower:
        assert list(follower.lines()) == []
        path.write_text("\n".join(records) + "\n")
        assert list(follower.lines()) == records[first:]
        assert follower.cursor == Cursor(4)


def test_copies_of_the_ring_give_only_what_is_new():
    ring = [b"<4>[1.000000] same", b"<4>[2.000000] same"]
    follower = RingCopies(lambda: b"\n".join(ring), Cursor())
    assert len(list(follower.lines())) == 2
    assert list(follower.lines()) == []
    ring = [ring[1], b"<4>[3.000000] same"]
    restarted = RingCopies(lambda: b"\n".join(ring), follower.cursor)
    assert list(restarted.lines()) == ["<4>[3.000000] same"]
    ring = [b"<4>[8.000000] overrun", b"<4>[9.000000] overrun"]
    assert len(list(restarted.lines())) == 2
