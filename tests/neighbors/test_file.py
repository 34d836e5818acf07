"""prepare, save and load."""

import json
import os
import pickle
import zlib
from pathlib import Path

import numpy as np
import pytest
from neighbor_cases import TRANSFORMS, assert_same, hostile, plans_for, scan_among, scan_within
from stored_cases import INDEX_FILE_ROWS, index_for_a_file

import fastprob as fp
from fastprob._index import cache, planner, segments_of
from fastprob._index.structs import INDEX_METRICS
from fastprob._native import runtime
from fastprob._storage import array_file

SAMPLE = Path(__file__).parents[1] / "stored" / "samples" / "index-file-1"
FUZZ_ROUNDS = int(os.environ.get("FASTPROB_FUZZ_ROUNDS", "150"))


@pytest.mark.parametrize("metric", INDEX_METRICS)
@pytest.mark.parametrize(("kind", "d"), [("low rank", 70), ("ties", 6), ("duplicates", 9)])
def test_a_file_opens_on_any_tier_with_every_structure(tier, tmp_path, metric, kind, d):
    X, Q = hostile(kind, 0, 2200, 33, d, "f4")
    live = np.delete(np.arange(2200), [0, 77])
    wanted = scan_among(X, live, Q, 20, metric)
    for plan in plans_for(d)[2:]:
        with planner.force(**plan):
            index = fp.NeighborIndex(X, metric=metric)
            index.remove([0, 77])
            runtime.set_tier(runtime.tiers()[0])
            index.save(tmp_path / "index")
            runtime.set_tier(tier)
            assert_same(fp.NeighborIndex.load(tmp_path / "index").search(Q, 20), wanted)


@pytest.mark.parametrize(
    ("kind", "n", "d"), [("low rank", 9000, 80), ("gaussian", 30_000, 3), ("duplicates", 20_000, 9)]
)
def test_no_query_builds_after_prepare_or_load_or_a_later_change(tmp_path, monkeypatch, kind, n, d):
    X, Q = hostile(kind, 0, n, 300, d, "f4")
    index = fp.NeighborIndex(X)
    index.search(Q, 1)
    index.prepare()
    index.save(tmp_path / "index")
    changed = fp.NeighborIndex.load(tmp_path / "index")
    changed.add(X)
    changed.remove(np.arange(n, n + n // 8))
    indexes = index, fp.NeighborIndex.load(tmp_path / "index"), changed
    for name in "building_leaves", "build_tree":
        build = getattr(cache, name)

        def only_small(rows, *args, build=build):
            assert not planner.is_worth_preparing(*rows.values.shape)
            return build(rows, *args)

        monkeypatch.setattr(cache, name, only_small)
    for each in indexes:
        for m, k in [(1, 5), (300, 30)] * 8:
            each.search(Q[:m], k)


def test_a_loaded_index_is_mapped_and_can_change_and_replace_its_file(tmp_path):
    X, Q = hostile("gaussian", 0, 500, 4, 8, "f8")
    fp.NeighborIndex(X[:400]).save(path := str(tmp_path / "index"))
    index = fp.NeighborIndex.load(path)
    assert not segments_of(index).parts[0].values.flags.writeable
    index.add(X[400:])
    index.remove([5, 450, 499])
    index.save(path)
    assert not any(X[number].tobytes() in Path(path).read_bytes() for number in (5, 450, 499))
    wanted = scan_within(X, np.delete(np.arange(500), [5, 450, 499]), Q, 3)
    for each in index, fp.NeighborIndex.load(path), pickle.loads(pickle.dumps(index)):
        assert_same(each.radius_search(Q, 3), wanted)
        assert each.add(Q[:1]).tolist() == [500]


def test_an_empty_index_and_column_names_survive(tmp_path):
    pd = pytest.importorskip("pandas")
    table = pd.DataFrame(np.eye(2), columns=["né", np.int64(7)])
    index = fp.NeighborIndex(table, metric="cosine")
    index.remove([0, 1])
    index.save(tmp_path / "index")
    index = fp.NeighborIndex.load(tmp_path / "index")
    assert (len(index), index.add(table).tolist()) == (0, [2, 3])
    with pytest.raises(ValueError, match="same order"):
        index.search(table.iloc[:, ::-1], 1)


@pytest.mark.parametrize("error", [KeyboardInterrupt, OSError])
def test_a_failed_save_leaves_the_old_file_and_nothing_else(tmp_path, monkeypatch, error):
    fp.NeighborIndex(np.eye(3)).save(path := tmp_path / "index")
    path.chmod(0o600)
    before = path.read_bytes()

    def fail(_):
        assert path.read_bytes() == before  # As a kill at this point would find it.
        raise error

    with monkeypatch.context() as patch, pytest.raises(error):  # noqa: PT012
        patch.setattr(os, "fsync", fail)
        fp.NeighborIndex(np.eye(4)).save(path)
    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], before)
    fp.NeighborIndex(np.eye(4)).save(path)
    assert (len(fp.NeighborIndex.load(path)), path.stat().st_mode & 0o777) == (4, 0o600)


def test_wrong_paths_and_other_files_are_refused(tmp_path):
    index, path = fp.NeighborIndex(np.eye(3)), tmp_path / "index"
    with pytest.raises(ValueError, match="directory"):
        index.save(tmp_path)
    with pytest.raises(FileNotFoundError, match="nowhere"):
        index.save(tmp_path / "nowhere" / "index")
    path.write_bytes(pickle.dumps(index))
    with pytest.raises(ValueError, match="no file of"):
        fp.NeighborIndex.load(path)
    path.write_bytes(array_file.PREFIX.pack(array_file.MAGIC, 2, 0, 0, 40))
    with pytest.raises(ValueError, match="Upgrade"):
        fp.NeighborIndex.load(path)


def test_the_sample_opens_whole():
    index, fresh = fp.NeighborIndex.load(SAMPLE, verify=True), index_for_a_file()
    assert segments_of(index).parts[0].cache.is_prepared
    assert (index.metric, index.next_number) == (fresh.metric, fresh.next_number)
    for strategy in "brute force", "batched scan", "kd-tree":
        with planner.force(strategy=strategy):
            assert_same(index.search(INDEX_FILE_ROWS, 5), fresh.search(INDEX_FILE_ROWS, 5))


def test_a_cut_or_a_changed_bit_is_noticed_or_lies_in_padding(tmp_path):
    content, rng = SAMPLE.read_bytes(), np.random.default_rng(0)
    wanted = fp.NeighborIndex.load(SAMPLE).search(INDEX_FILE_ROWS[:5], 3)
    for size in 0, 15, 40, 500, len(content) - 1:
        (tmp_path / "cut").write_bytes(content[:size])
        with pytest.raises(ValueError, match="damaged"):
            fp.NeighborIndex.load(tmp_path / "cut")
    for at in [*range(40), *rng.integers(len(content), size=200)]:
        changed = bytearray(content)
        changed[at] ^= 1 << rng.integers(8)
        (path := tmp_path / f"{at}").write_bytes(changed)
        try:
            index = fp.NeighborIndex.load(path)
        except ValueError:
            continue
        assert content[at] == 0
        assert_same(index.search(INDEX_FILE_ROWS[:5], 3), wanted)


def test_verify_reads_the_arrays_that_opening_passes_over(tmp_path, monkeypatch):
    monkeypatch.setattr(array_file, "_VERIFIED_BYTES", 0)
    fp.NeighborIndex([[1.5]]).save(path := tmp_path / "index")
    path.write_bytes(path.read_bytes().replace(np.float64(1.5).tobytes(), np.float64(np.nan).tobytes()))
    with pytest.raises(ValueError, match="checksum"):
        fp.NeighborIndex.load(path, verify=True)
    with pytest.raises(ValueError, match="damaged"):
        fp.NeighborIndex.load(path).search([[0.0]], 1)


def places_in(node):
    """Yield (container, key) for everything in a header."""
    for key in list(node) if isinstance(node, dict) else range(len(node)):
        yield node, key
        if isinstance(node[key], dict | list):
            yield from places_in(node[key])


def damaged(content, rng):
    """Change a field of the header, or an array. The header's checksum is mended."""
    size = array_file.PREFIX.unpack_from(content)[3]
    header = json.loads(content[array_file.PREFIX.size :][:size])
    body = np.frombuffer(content, np.uint8)[array_file.PREFIX.size + size :].copy()
    places = list(places_in(header))
    if rng.random() < 0.4:
        node, key = places[rng.integers(len(places))]
        other, other_key = places[rng.integers(len(places))]
        near = node[key] + int(rng.choice([-64, -1, 1, 16, 64])) if type(node[key]) is int else 1
        choices = [
            near,
            near,
            near,
            0,
            -1,
            2**31,
            2**70,
            0.5,
            None,
            "int8",
            [],
            json.loads(json.dumps(other[other_key])),
        ]
        node[key] = choices[rng.integers(len(choices))]
    else:
        entry = rng.choice([node for node, key in places if key == "array"])
        n_bytes = int(np.prod(entry["shape"])) * array_file._TYPES[entry["array"]].itemsize
        words = body[entry["offset"] :][: n_bytes // 4 * 4].view(np.uint32)
        where = rng.integers(max(len(words), 1), size=rng.choice([1, 3, len(words)]) if len(words) else 0)
        extremes = [0, 0x7F7FFFFF, 0x7F800000, 0x7FF80000, 0xFFFFFFFF]
        choices = [
            words[where] + 1,
            words[where] - 1,
            rng.choice(extremes),
            rng.integers(2**32, size=len(where)),
        ]
        words[where] = choices[rng.integers(len(choices))]
    text = json.dumps(header).encode()
    text += b" " * (-(array_file.PREFIX.size + len(text)) % 64)
    total = array_file.PREFIX.size + len(text) + len(body)
    return (
        array_file.PREFIX.pack(array_file.MAGIC, 1, zlib.crc32(text), len(text), total)
        + text
        + body.tobytes()
    )


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    ("metric", "kind", "d", "plan"),
    [
        ("euclidean", "gaussian", 3, {"strategy": "kd-tree"}),
        (
            "cosine",
            "low rank",
            40,
            {"strategy": "batched scan", "transform": TRANSFORMS["principal components"]},
        ),
        ("inner_product", "low rank", 30, {"strategy": "batched scan"}),
        ("euclidean", "low rank", 70, {"strategy": "inverted file"}),
        ("manhattan", "ties", 6, {"strategy": "batched scan", "group_repeats": True}),
    ],
)
def test_fuzzed_files_give_an_answer_or_a_value_error(tmp_path, monkeypatch, metric, kind, d, plan):
    monkeypatch.setattr(
        array_file, "_VERIFIED_BYTES", -1
    )  # Only the checks of the structures stand before C.
    (X, Q), rng, n_refused = hostile(kind, 0, 2100, 33, d, "f4"), np.random.default_rng(0), 0
    with planner.force(**plan):
        index = fp.NeighborIndex(X, metric=metric)
        index.remove(9)
        index.prepare(recall=0.9)
        index.save(tmp_path / "index")
        content = (tmp_path / "index").read_bytes()
        for _ in range(FUZZ_ROUNDS):
            (path := tmp_path / "fuzzed").write_bytes(damaged(content, rng))
            try:
                index = fp.NeighborIndex.load(path)
                index.search(Q[:1], 2, allowed=np.arange(min(index.next_number, 9999)) % 3 > 0)
                assert index.search(Q, 20)[1].max() < index.next_number
                index.radius_search(Q[:2], 1)
                index.search(Q[:9], 5, recall=0.9)
            except ValueError as error:
                assert "damaged" in str(error) or "allowed must" in str(error)  # noqa: PT017
                n_refused += 1
            path.unlink()
    assert FUZZ_ROUNDS / 5 < n_refused < FUZZ_ROUNDS
