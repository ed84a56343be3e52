import os

import pytest

from nested_mil_tf.encoders.cache_files import CacheFiles

VALUES = {key: key.encode() * 8 for key in "abc"}


def filled(folder, values=VALUES, subject="encoder", cap=2**20):
    files = CacheFiles(folder, subject, cap)
    for key, value in values.items():
        files.add(key.encode(), value)
    files.flush()
    return files


def read(files, keys):
    keys = list(keys)
    found = [
        (keys[position], value.tobytes())
        for positions, values in files.read([key.encode() for key in keys])
        for position, value in zip(positions, values, strict=True)
    ]
    assert len(dict(found)) == len(found)
    return dict(found)


def test_values_come_back_by_subject_and_key(tmp_path):
    filled(tmp_path)
    filled(tmp_path, {"a": b"other"}, "other encoder")
    files = filled(tmp_path, {"d": b"longer than the rest"})
    assert read(files, "adz") == {"a": VALUES["a"], "d": b"longer than the rest"}


def test_no_damage_gives_a_wrong_value(tmp_path):
    files = filled(tmp_path)
    (file,) = tmp_path.glob("packs/*")
    sound = file.read_bytes()
    flipped = [sound[:n] + bytes([sound[n] ^ 1]) + sound[n + 1 :] for n in range(len(sound))]
    swapped_keys = sound[16:32] + sound[:16] + sound[32:]
    for damaged in (*flipped, *(sound[:n] for n in range(len(sound))), swapped_keys):
        file.write_bytes(damaged)
        assert read(files, VALUES).items() < VALUES.items()
    filled(tmp_path)
    assert read(files, VALUES) == VALUES


def test_a_file_under_another_subjects_name_is_a_miss(tmp_path):
    filled(tmp_path / "other", subject="other encoder")
    files = filled(tmp_path / "own")
    next(tmp_path.glob("other/packs/*")).replace(next(tmp_path.glob("own/packs/*")))
    assert not read(files, VALUES)


def test_writers_at_the_same_time_keep_each_others_values(tmp_path):
    writers = [CacheFiles(tmp_path, "encoder", 2**20) for _ in VALUES]
    for writer, (key, value) in zip(writers, VALUES.items(), strict=True):
        writer.add(key.encode(), value)
    for writer in writers:
        writer.flush()
    assert read(writers[0], VALUES) == VALUES


def test_the_oldest_go_first_and_only_the_caches_files_go(tmp_path):
    (tmp_path / "packs").mkdir()
    (tmp_path / "packs" / "mine.pack").write_bytes(bytes(5000))
    for key in "abcd":
        files = filled(tmp_path, {key: bytes(400)}, cap=1000)
        for path in tmp_path.glob("packs/*"):
            os.utime(path, (0, path.stat().st_mtime - 10))
    assert sorted(read(files, "abcd")) == ["c", "d"]
    assert (tmp_path / "packs" / "mine.pack").exists()


def test_a_cache_that_cannot_be_written_names_the_setting(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(OSError, match="move it with NESTED_MIL_CACHE"):
        filled(tmp_path / "file")
