"""What is read from files and from memory, and what is refused."""

import contextlib
import functools
import gzip
import http.server
import os
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

import fsspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import s3fs
from hypothesis import given, settings
from hypothesis import strategies as st

from oarlock import _core, data
from oarlock.data import _cache, _csv, _files, _json, _npy
from oarlock.data._sources import Files
from support.datasets import columns_of, shard_of
from support.s3 import S3Server

CLEAN = "id,x,name\n1,0.5,ann\n2,-3,bo\n"
ROWS = {"id": [1, 2], "x": [0.5, -3.0], "name": ["ann", "bo"]}


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("OARLOCK_HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    return tmp_path / "home" / "datasets"


def written(name, contents):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_bytes(contents if isinstance(contents, bytes) else contents.encode())
    return name


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (CLEAN, {}),
        ("\ufeff" + CLEAN.replace("\n", "\r\n"), {}),
        (CLEAN.replace("\n", "\r"), {}),
        (CLEAN.replace(",", "\t").strip(), {}),
        ("sep=;\n" + CLEAN.replace(",", ";"), {}),
        (CLEAN.replace(",", " , "), {}),
        (CLEAN.replace("\n", ",\n"), {}),
        ("\n" + CLEAN.replace("\n", "\n\n,,\n  \n"), {}),
        ('"id","x","name"\n"+1","5e-1","ann"\n"2","-3","bo"\n', {}),
        (CLEAN.replace(",", ";").replace(".", ","), {"decimal": ","}),
        (CLEAN.encode("utf-16"), {"encoding": "utf-16"}),
        ("Survey\n" + CLEAN, {"skip_rows": 1}),
        (CLEAN.partition("\n")[2], {"column_names": list(ROWS)}),
        ('id, "x", "name"\n1, "0.5", "ann"\n2, "-3", "bo"\n', {}),
        (CLEAN.replace("-3", "NA"), {"fill_missing": {"x": -3}}),
        (",id,x,name\n0,1,0.5,ann\n1,2,-3,bo\n", {"columns": list(ROWS)}),
    ],
)
def test_csv_as_people_save_it_reads_like_a_clean_file(text, options):
    assert columns_of(data.read_csv(written("a.csv", text), **options)) == ROWS


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN + "\n3,,cy\n", "line 5: column 'x' has no value.*fill_missing"),
        (CLEAN + '3,1,"c\ny"\n4,NaN,di\n', "line 6: column 'x' has no value"),
        (CLEAN + "3,1,\n", "line 4: column 'name' has no value"),
        ("x\n1\n\n2\n", "line 3: column 'x' has no value"),
        (CLEAN + "3,oops,cy\n", "line 4: column 'x' has 'oops'"),
        (CLEAN + CLEAN, "line 4: column 'id' has 'id'"),
        (CLEAN + "3,1\n", "line 4: 2 cells, where the header has 3"),
        (CLEAN + '3,1,"cy\n4,1,di\n', "line 4: .*quote that is not closed"),
        (CLEAN + '3,1,"cy\n4,1,di\n5,1,"ed"\n', "line 4: .*quote that is not closed"),
        (CLEAN + f"{2**64},1,cy\n", "line 4: column 'id' .* fits int64"),
        ("x;y\n0,5;1\n1,5;2\n", "line 2: column 'x' has '0,5'.*decimal=','"),
        ("Survey\n" + CLEAN, "line 2: 3 cells.*skip_rows"),
        ("Survey,,\n" + CLEAN, "line 1: column 2 has values but no name.*skip_rows"),
        (CLEAN.partition("\n")[2], "line 1: .*column_names"),
        ((CLEAN + "3,1,é\n").encode("cp1252"), "line 4: this is not utf-8.*encoding="),
        ('{"x": 1, "y": 2}\n{"x": 3, "y": 4}', "line 1: this is JSON"),
        ("x,x\n1,2\n", "two columns named 'x'"),
        ("x,y\n", "has no rows"),
        ("", "has no rows"),
    ],
)
def test_a_fault_in_a_csv_is_named_with_its_file_and_line(text, message):
    with pytest.raises(ValueError, match=r"a\.csv.*" + message):
        data.read_csv(written("a.csv", text)).count()


@pytest.mark.parametrize(
    ("reader", "header", "line"),
    [(data.read_csv, "x\n", "%s\n"), (data.read_json, "", '{"x":%s}\n')],
)
def test_a_fraction_far_down_makes_the_whole_column_floats(reader, header, line):
    text = header + line % 123456789012 * 200_000 + line % 0.5
    values = columns_of(reader(written("a.gz", gzip.compress(text.encode()))))["x"]
    assert (len(values), values[0], values[-1]) == (200_001, 123456789012, 0.5)


def outcomes_with_and_without_a_guess(decoder, read):
    def outcome():
        with tempfile.TemporaryDirectory(dir=".") as home, pytest.MonkeyPatch.context() as patch:
            patch.setenv("OARLOCK_HOME", home)
            try:
                return repr(columns_of(read()))
            except ValueError as error:
                return str(error)

    guessed = outcome()
    with pytest.MonkeyPatch.context() as patch:
        patch.delattr(decoder, "decode_by_guess")
        return guessed, outcome()


def mostly(usual, odd):
    return st.sampled_from([*usual * (4 * len(odd)), *odd])


ODD_CELLS = ["", " ", "NA", " nan", "NAN", "inf", "+4", "2.5", "1e3", "0x1F", str(2**64), "x", '"']
CSV_COLUMNS = [["1", " -2"], ["0.5", '"3"'], ["ann", '"b\no"'], ["true", "False"]]
JSON_COLUMNS = [["1", "-2"], ["0.5", "3"], ['"ann"', '"2024-01-02"'], ["[1, 2]"]]
ODD_VALUES = ["null", "2.5", '"x"', "[0.5, 1]", "true", '1, "z": 1']


def files_of(columns, odd):
    def files(kinds):
        row = st.tuples(*(mostly(usual, odd) for usual in kinds))
        return st.lists(st.lists(row, min_size=1, max_size=3), min_size=1, max_size=2)

    return st.lists(st.sampled_from(columns), min_size=1, max_size=3).flatmap(files)


@settings(derandomize=True, database=None, deadline=None, max_examples=100)
@given(files_of(CSV_COLUMNS, ODD_CELLS), st.sampled_from([{}, {"a": 7}]))
def test_guessing_the_types_of_a_csv_changes_no_outcome(files, fillers):
    paths = [
        written(
            f"{index}.csv", "".join(",".join(row) + "\n" for row in ["abc"[: len(rows[0])], *rows])
        )
        for index, rows in enumerate(files)
    ]
    read = functools.partial(data.read_csv, paths, fill_missing=fillers)
    guessed, counted = outcomes_with_and_without_a_guess(_csv, read)
    assert guessed == counted


@settings(derandomize=True, database=None, deadline=None, max_examples=60)
@given(files_of(JSON_COLUMNS, ODD_VALUES))
def test_guessing_the_types_of_json_changes_no_outcome(files):
    def line(row):
        return (
            "{"
            + ", ".join(f'"{name}": {value}' for name, value in zip("abc", row, strict=False))
            + "}\n"
        )

    paths = [written(f"{index}.json", "".join(map(line, rows))) for index, rows in enumerate(files)]
    guessed, counted = outcomes_with_and_without_a_guess(_json, lambda: data.read_json(paths))
    assert guessed == counted


def test_plain_text_files_take_one_pass(monkeypatch):
    monkeypatch.delattr(_csv, "decode")
    monkeypatch.delattr(_json, "decode")
    pd.DataFrame(ROWS).to_json("a.json", orient="records", lines=True)
    twice = {name: values * 2 for name, values in ROWS.items()}
    assert columns_of(data.read_csv([written("a.csv", CLEAN)] * 2)) == twice
    assert columns_of(data.read_json(["a.json"] * 2)) == twice


@pytest.mark.parametrize("reader", [data.read_csv, data.read_json])
def test_a_truncated_archive_is_named(reader):
    text = CLEAN if reader is data.read_csv else '{"x": 1}'
    with pytest.raises(ValueError, match=r"a\.gz cannot be read"):
        reader(written("a.gz", gzip.compress(text.encode())[:-12])).count()


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_a_long_npz_is_read_in_step_and_checked(save):
    x = np.arange(600_000, dtype=">i4").reshape(-1, 2)
    save("a.npz", x=x, y=-x[:, 0].astype("i8"))
    (batch,) = shard_of(data.read_numpy("a.npz")).iter_batches(batch_size=len(x))
    assert (batch["x"] == x).all()
    assert (batch["y"] == -x[:, 0]).all()
    damaged = bytearray(Path("a.npz").read_bytes())
    damaged[len(damaged) // 3] ^= 1
    with pytest.raises(ValueError, match=r"b\.npz cannot be read"):
        data.read_numpy(written("b.npz", bytes(damaged))).count()
    save("c.npz", x=x, y=x[1:])
    with pytest.raises(ValueError, match="columns of one length"):
        data.read_numpy("c.npz").count()


def test_json_reads_as_lines_or_as_an_array():
    first, second = '{"id": 1, "x": 0.5, "name": "ann"}', '{"name": "bo", "x": -3, "id": 2}'
    for text in f"\ufeff{first}\r\n\r\n{second}", f"[\n{first},\n{second}\n]":
        assert columns_of(data.read_json(written("a.json", text))) == ROWS


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"x": null, "v": [1, 2]}', "column 'x' has no value"),
        ('{"v": [1, 2]}', "column 'x' has no value"),
        ('{"x": "1", "v": [1, 2]}', "changed from number to string"),
        ('{"x": 1, "v": [1]}', "column 'v' has 1 values, and earlier rows 2"),
        ('{"x": 1, "v": [1, null]}', "column 'v' lacks a value"),
        ('{"x": 18446744073709551615, "v": [1, 2]}', "does not fit int64"),
        ('{"x": 1,}\n{"x": 1}', "must be one JSON object"),
        ('{"x": 1, "v": ', "must be one JSON object"),
    ],
)
def test_a_fault_in_json_is_named_with_its_file_and_line(line, message):
    with pytest.raises(ValueError, match=r"a\.json, line 3: .*" + message):
        data.read_json(written("a.json", '{"x": 1, "v": [1, 2]}\n\n' + line)).count()


def test_files_that_disagree_are_named():
    pq.write_table(pa.table({"x": [1], "y": [1]}), "a.parquet")
    for other, message in [
        ({"x": [0.5], "y": [1]}, r"'x' is int64 in \S+a.parquet, but float64 in \S+b.parquet"),
        ({"x": [1]}, r"b.parquet, unlike \S+a.parquet, has no column 'y'"),
        ({"x": [1], "y": [1], "z": [1]}, r"a.parquet, unlike \S+b.parquet, has no column 'z'"),
        ({"x": [1, None], "y": [1, 2]}, "b.parquet, row 1: column 'x' has no value"),
    ]:
        pq.write_table(pa.table(other), "b.parquet")
        with pytest.raises(ValueError, match=message):
            data.read_parquet("*.parquet").count()
    with pytest.raises(ValueError, match=r"'x' has numbers in \S+a.csv, but none in \S+b.csv"):
        data.read_csv([written("a.csv", "x\n1\n"), written("b.csv", "x\nu\nv\n")]).count()
    with pytest.raises(ValueError, match="there is no file at"):
        data.read_csv("absent.csv")


@settings(derandomize=True, database=None, deadline=None, max_examples=25)
@given(st.lists(st.integers(0, 20), max_size=4), st.integers(1, 4), st.integers(1, 6))
def test_uneven_files_give_even_shares(sizes, ranks, batch_size):
    folder, ends = Path(tempfile.mkdtemp(dir=".")), np.cumsum([0, 4, *sizes])
    (folder / "_SUCCESS").touch()
    for index in range(len(ends) - 1):
        pq.write_table(
            pa.table({"id": np.arange(*ends[index : index + 2])}), folder / f"{index}.pq"
        )
    rows = data.read_parquet(folder).random_shuffle_each_window()
    shares = [[*shard_of(rows, r, ranks).iter_batches(batch_size=batch_size)] for r in range(ranks)]
    assert len(set(map(len, shares))) == 1
    assert sorted(row for one in shares for batch in one for row in batch["id"]) == [
        *range(ends[-1])
    ]


def test_every_kind_of_column_comes_back_from_every_source():
    images = np.arange(24, dtype=np.uint8).reshape(2, 3, 4)
    plain = {"on": [True, False], "big": [2**62 + 1, -1], "text": ["é", ""], "raw": [b"a\0", b""]}
    expected = plain | {"image": images.tolist()}
    table = pa.table(plain | {"image": pa.FixedShapeTensorArray.from_numpy_ndarray(images)})
    pq.write_table(table, "a.parquet")
    for dataset in (
        data.read_parquet("a.parquet"),
        data.from_arrow(table),
        data.from_pandas(pd.DataFrame(expected)),
        data.from_numpy(plain | {"image": images}),
        data.from_items({name: expected[name][row] for name in expected} for row in (0, 1)),
    ):
        assert columns_of(dataset) == expected
    np.save("a.npy", np.asfortranarray(images.astype(">f4")))
    np.savez("a.npz", image=images)
    assert columns_of(data.read_numpy("a.npy")) == {"value": expected["image"]}
    assert columns_of(data.read_numpy("a.npz")) == {"image": expected["image"]}


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: data.from_items([{"x": 1}, {"x": None}]), "row 1: the value of 'x' is missing"),
        (lambda: data.from_items([{"x": 1}, {"y": 1}]), "item 1, .* has no column 'x'"),
        (lambda: data.from_items([1, "2"]), "row 1: 'value' is a string, but a number in row 0"),
        (lambda: data.from_numpy({"x": [1], "y": [1, 2]}), "columns of one length"),
        (lambda: data.from_pandas(pd.DataFrame({"x": [1, np.nan]})), "row 1: .*has no value"),
        (lambda: data.range(4).random_shuffle_each_window().train_test_split(1), "split before"),
    ],
)
def test_bad_rows_in_memory_are_named(make, message):
    with pytest.raises(ValueError, match=message):
        columns_of(make())


def test_splits_divide_the_rows_between_them():
    parts = data.range(10).split_at_indices([3, 7])
    assert [columns_of(part)["value"] for part in parts] == [[0, 1, 2], [3, 4, 5, 6], [7, 8, 9]]
    train, test = data.range(100).train_test_split(0.07, shuffle=True)
    assert (train.count(), test.count()) == (93, 7)
    rows = columns_of(train.random_shuffle_each_window())["value"] + columns_of(test)["value"]
    assert sorted(rows) == [*range(100)] != rows


def test_urls_are_read_through_fsspec():
    store = fsspec.filesystem("memory")
    store.pipe({"/rows/a.csv": CLEAN.encode(), "/rows/_SUCCESS": b"", "/rows/b.csv": b"id,x,name"})
    for url in "memory://rows", "memory://rows/*.csv", "memory://rows/a.csv":
        assert columns_of(data.read_csv(url)) == ROWS
    store.rm("/rows", recursive=True)


def test_the_cache_goes_by_content_and_survives_damage(cache, monkeypatch):
    monkeypatch.setattr(_files, "_SETTLING_SECONDS", 0)
    data.read_csv(written("a.csv", CLEAN)).count()
    (table,) = cache.glob("*.table")
    inode = table.stat().st_ino
    data.read_csv(written("copy.csv", CLEAN)).count()
    assert [path.stat().st_ino for path in cache.glob("*.table")] == [inode]
    os.truncate(table, 10)
    assert columns_of(data.read_csv("a.csv")) == ROWS
    assert columns_of(data.read_csv(written("a.csv", "id\n7\n"))) == {"id": [7]}


@pytest.mark.filterwarnings("ignore:Your installed version of s3fs")
def test_a_bucket_is_listed_afresh_and_its_folder_markers_are_no_files(tmp_path, monkeypatch):
    with contextlib.ExitStack() as stack:
        server = stack.enter_context(contextlib.closing(S3Server(tmp_path)))
        # The store that fsspec keeps for the process remembers its server.
        s3fs.S3FileSystem.clear_instance_cache()
        stack.callback(s3fs.S3FileSystem.clear_instance_cache)
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        bucket = server.client()
        bucket.mkdir("bucket")
        bucket.s3.put_object(Bucket="bucket", Key="rows/inner/")
        bucket.pipe("bucket/rows/a.csv", CLEAN.encode())
        assert columns_of(data.Dataset(Files(["s3://bucket/rows"]))) == ROWS
        bucket.pipe({"bucket/rows/a.csv": b"id\n7\n", "bucket/rows/inner/b.csv": b"id\n8\n"})
        assert columns_of(data.read_csv("s3://bucket/rows/")) == {"id": [7, 8]}
        assert columns_of(data.read_csv("s3://bucket/rows/*.csv")) == {"id": [7]}


def test_a_signed_web_address_keeps_its_format_and_compression():
    written("a.csv.gz", gzip.compress(CLEAN.encode()))
    with http.server.HTTPServer(("127.0.0.1", 0), http.server.SimpleHTTPRequestHandler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/a.csv.gz?signature=a/b.c"
        try:
            assert columns_of(data.Dataset(Files([url]))) == ROWS
        finally:
            server.shutdown()


def test_a_table_that_a_power_cut_left_with_holes_is_decoded_again(cache, monkeypatch):
    data.read_csv(written("a.csv", CLEAN)).count()
    (table,) = cache.glob("*.table")
    inode = table.stat().st_ino
    monkeypatch.setattr(_core, "boot_id", lambda: "second")
    assert columns_of(data.read_csv("a.csv")) == ROWS
    assert table.stat().st_ino == inode
    with table.open("r+b") as file:
        file.write(bytes(16))
    monkeypatch.setattr(_core, "boot_id", lambda: "third")
    assert columns_of(data.read_csv("a.csv")) == ROWS


def test_a_file_that_changes_while_it_is_read_leaves_no_table(cache, monkeypatch):
    digest = _core.digest_of_files

    def digest_and_change(paths):
        found = digest(paths)
        written("a.csv", "id\n7\n")
        return found

    monkeypatch.setattr(_core, "digest_of_files", digest_and_change)
    with pytest.raises(ValueError, match=r"a\.csv changed while it was being read"):
        data.read_csv(written("a.csv", CLEAN)).count()
    assert not [*cache.glob("*.table")]


def test_the_cache_keeps_to_its_size(cache, monkeypatch):
    monkeypatch.setenv("OARLOCK_DATA_CACHE", "20K")
    shards = []
    for value in range(4):
        np.save("a.npy", np.full(1000, value))
        shards.append(shard_of(data.read_numpy("a.npy")))
    assert len([*cache.glob("*.table")]) == 2
    assert [next(iter(one.iter_batches()))["value"][0] for one in shards] == [0, 1, 2, 3]
    np.save("a.npy", np.zeros(3000))
    with pytest.raises(ValueError, match="OARLOCK_DATA_CACHE"):
        data.read_numpy("a.npy").count()
    assert not [*cache.glob("*.draft")]


def test_a_long_decode_shows_its_progress(monkeypatch, capsys):
    monkeypatch.setattr(_cache, "_QUIET_SECONDS", 0)
    monkeypatch.setattr(_npy, "BLOCK_BYTES", 8000)
    np.save("a.npy", np.zeros(2000))
    data.read_numpy("a.npy").count()
    assert "a.npy: 1,000 rows" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("package", "path", "extra"),
    [("pyarrow", "a.csv", "data"), ("fsspec", "memory://a", "storage")],
)
def test_a_missing_extra_is_named_and_the_package_stays_light(package, path, extra):
    written("a.csv", CLEAN)
    program = (
        "import sys, oarlock; assert 'numpy' not in sys.modules; "
        f"sys.modules[{package!r}] = None; oarlock.data.read_csv({path!r}).count()"
    )
    errors = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stderr
    assert f"needs {package}; install it with: pip install 'oarlock[{extra}]'" in errors


def test_many_parquet_files_of_every_size_keep_their_order():
    sizes = [0, 3, 1, 400_000, *[2] * 40, 300_000, 5]
    for index, part in enumerate(np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:-1])):
        pq.write_table(pa.table({"id": part}), f"{index:03}.parquet")
    assert columns_of(data.read_parquet("*.parquet")) == {"id": list(range(sum(sizes)))}
    Path("030.parquet").write_text("not Parquet")
    with pytest.raises(ValueError, match=r"030\.parquet cannot be read"):
        data.read_parquet("*.parquet").count()


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("b.npy", lambda saved: saved.replace(b"}", b" "), r"b\.npy cannot be read"),
        ("README", lambda _: b"Some rows", "README .* no .npy or .npz file"),
        ("caf\udce9.npy", bytes, r"caf.xe9\.npy' is not UTF-8"),
    ],
    ids=["damaged", "stray", "latin-1"],
)
def test_odd_file_among_numpys_is_named(name, change, message):
    os.mkdir("rows")
    np.save("rows/a.npy", np.arange(2))
    Path("rows", name).write_bytes(change(Path("rows/a.npy").read_bytes()))
    with pytest.raises(ValueError, match=message):
        data.read_numpy("rows").count()


def test_file_with_the_longest_name_is_read_from_a_url():
    path = Path("é" * 124 + ".csv.gz").absolute()
    path.write_bytes(gzip.compress(CLEAN.encode()))
    assert columns_of(data.read_csv(f"file://{path}")) == ROWS
