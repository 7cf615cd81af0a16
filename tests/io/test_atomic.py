import errno
import os
from pathlib import Path

import pytest

from numax.core.atomic import atomic_path, atomic_paths


@pytest.mark.parametrize("error_type", [KeyboardInterrupt, OSError])
def test_failed_write_leaves_only_the_old_file(tmp_path, error_type):
    path = tmp_path / "out.txt"
    path.write_text("old")
    with pytest.raises(error_type), atomic_path(path) as temporary:
        temporary.write_text("half")
        raise error_type
    assert path.read_text() == "old"
    assert list(tmp_path.iterdir()) == [path]


def test_new_file_has_default_permissions(tmp_path):
    (tmp_path / "plain").write_text("")
    with atomic_path(tmp_path / "atomic") as temporary:
        temporary.write_text("")
    assert (tmp_path / "atomic").stat().st_mode == (tmp_path / "plain").stat().st_mode


def test_replaced_file_keeps_its_permissions_and_its_links(tmp_path):
    path, link = tmp_path / "private", tmp_path / "link"
    path.write_text("old")
    path.chmod(0o600)
    link.symlink_to(path)
    with atomic_path(link) as temporary:
        temporary.write_text("new")
    assert (path.read_text(), path.stat().st_mode & 0o777) == ("new", 0o600)
    assert link.is_symlink()


def test_invalid_target_is_refused_before_the_block_runs(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for path, cause in [("no/out", "does not exist"), (".", "directory"), ("pipe", "device")]:
        with pytest.raises(OSError, match=cause), atomic_path(tmp_path / path):
            pytest.fail("The block ran.")


def test_failed_write_names_its_file(tmp_path):
    with pytest.raises(OSError, match=r"write .*out\.npy: No space") as caught:  # noqa: SIM117
        with atomic_path(tmp_path / "out.npy"):
            raise OSError(errno.ENOSPC, "as a library words it")
    assert caught.value.errno == errno.ENOSPC
    with pytest.raises(FileNotFoundError, match="absent") as caught, atomic_path(tmp_path / "out"):
        (tmp_path / "absent").read_text()
    assert "Cannot write" not in str(caught.value)


def test_directory_write_is_compatible_with_windows(tmp_path, monkeypatch):
    replace, mkdir, modes = Path.replace, os.mkdir, []

    def replace_unless_directory(source, target):
        assert not target.is_dir()
        return replace(source, target)

    (tmp_path / "head").mkdir()
    monkeypatch.setattr(Path, "replace", replace_unless_directory)
    monkeypatch.setattr(os, "mkdir", lambda path, mode: (modes.append(mode), mkdir(path, mode)))
    with atomic_path(tmp_path / "head") as temporary:
        temporary.mkdir()
        (temporary / "part").write_text("new")
        assert temporary.parent.stat().st_mode & 0o077 == 0
    assert (tmp_path / "head/part").read_text() == "new"
    assert 0o700 not in modes  # Windows takes this mode for an access list, which files inherit.


@pytest.mark.parametrize("n_moves", [0, 1])
def test_interrupted_write_leaves_no_stale_sidecar(tmp_path, monkeypatch, n_moves):
    paths, replace, remaining_moves = (
        [tmp_path / "rows", tmp_path / "ids"],
        Path.replace,
        [True] * n_moves,
    )
    monkeypatch.setattr(Path, "replace", lambda *move: remaining_moves.pop() and replace(*move))
    for path in paths:
        path.write_text("old")
    with pytest.raises(IndexError), atomic_paths(*paths) as temporaries:
        for temporary in temporaries:
            temporary.write_text("new")
    assert [path.read_text() for path in tmp_path.iterdir()] == [["old", "new"][n_moves]]
