import gzip
import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from numax.io import open_vectors, read_vectors

X = np.array([[1.5, -2.25, 3], [4, 0.5, 0.001], [7.75, 8, -9]])
BODY = "1.5,-2.25,3\n4,0.5,1e-3\n7.75,8,-9\n"
CLEAN = "a,b,c\n" + BODY


def to_european(table):
    return table.replace(",", ";").replace(".", ",")


@pytest.fixture(params=["whole", "batches"])
def read(request, tmp_path):
    def read(content, name="table.csv", **options):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        if request.param == "whole":
            return read_vectors(path, **options)
        with open_vectors(path, **options) as source:
            (batch,) = source.batches()
            return batch

    return read


TABLE_VARIANTS = {
    "clean": CLEAN,
    "no header": BODY,
    "semicolons": to_european(CLEAN),
    "semicolons, no header": to_european(BODY),
    "tabs, decimal commas": to_european(BODY).replace(";", "\t"),
    "quoted decimal commas": 'a,b,c\n"1,5","-2,25",3\n4,"0,5","0,001"\n"7,75",8,-9\n',
    "spaces": BODY.replace(",", " "),
    "padding": CLEAN.replace(",", " , "),
    "mark and CRLF": "\ufeff" + BODY.replace("\n", "\r\n"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2).rstrip(),
    "blank rows": "\n\n" + CLEAN.replace("\n", "\n\n,,\n  \n"),
    "title": "Run 7; March\n\n" + CLEAN,
    "title with a comma": "Results, final\n" + CLEAN,
    "separator line": "sep=,\n" + BODY,
    "title with a number": "Year,2024\n" + CLEAN,
    "padded title": "Results,,\n,,\n" + CLEAN,
    "title, no header": "Results\n" + BODY,
    "two-line name": '"a\n(mm)",b,c\n' + BODY,
    "margins": "".join(f",{line},\n" for line in CLEAN.splitlines()),
    "pandas": pd.DataFrame(X).to_csv(),
    "pandas, no index": pd.DataFrame(X).to_csv(index=False),
    "pandas, twice": pd.DataFrame(X).reset_index(names="Unnamed: 0").to_csv(),
    "comments": "# run 3\n# of 4 runs\n" + BODY.replace(",", " "),
    "comments and commas": "# run 3, 4\n" * 3 + "# a,b,c\n" + BODY,
    "aligned": "".join("".join(f"{x:16.7e}" for x in row) + "\r\n" for row in X),
    "aligned, with tabs": "".join("".join(f"{x:16.7e}\t" for x in row) + "\n" for row in X),
    "word2vec": "3 3\n" + "".join(f"7 {row.replace(',', ' ')} \n" for row in BODY.split()),
    "lists": pd.DataFrame({"text": 'a, 1, "b"\n2', "x": X.tolist()}).to_csv(),
    "lists, tabs": pd.DataFrame({"text": 'a "b"\nc', "x": X.tolist()}).to_csv(sep="\t"),
    "lists alone": "".join(f"{row}\n" for row in X.tolist()),
    "lists and blank rows": "n;x\n" + "".join(f"1;{row}\n;\n" for row in X.tolist()),
    "NumPy scalars": pd.DataFrame({"x": list(map(list, X))}).to_csv(),
    "printed arrays": pd.DataFrame({"x": list(X)}).to_csv(index=False),
    "SQL arrays": "".join(f'7,"{{{row}}}"\n' for row in BODY.split()),
    "R, numeric names": '"400" "410" "420"\n'
    + "".join(f'"{i}" {row.replace(",", " ")}\n' for i, row in enumerate(BODY.split())),
    "1 x d lists": pd.DataFrame({"x": X[:, None].tolist()}).to_csv(),
    "R": '"a","b","c"\n' + "".join(f'"{i}",{row}\n' for i, row in enumerate(BODY.split())),
}


@pytest.mark.parametrize("name", TABLE_VARIANTS)
def test_table_variants_give_the_same_matrix(read, name):
    assert_array_equal(read(TABLE_VARIANTS[name]).X, X)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("1,2\n" + BODY, "line 1 has numbers"),
        (CLEAN + "1,2\n", r"line 5 \(1,2\) has 2 cells, not 3"),
        ("Title\n\n" + CLEAN + "\n\n \n1,x,3\n" + BODY, "line 10 has 'x' in column 'b'"),
        (BODY + "1,2,3,4\n", "4 cells, not 3"),
        ("1.5,NA,3\n" + BODY, "--header or --no-header"),
        ("NA,NA,NA\n" + BODY, "--header or --no-header"),
        ("Results, final\n" + BODY, "a title, or names"),
        ("400,410,420\n" + BODY, "--header or --no-header"),
        ("0,1,2\n5,3,9\n8,1,2\n", "--header or --no-header"),
        ("a;b\n1.234;5\n17;2.500\n", "--decimal '.'"),
        ("a;b\n1,234;5\n17;2,500\n", "--decimal ','"),
        ('a,b\n"1,234.5",5\n', "not a number"),
        (to_european(CLEAN) + "1.234;1;1\n", "not a number"),
        (CLEAN + "1,,3\n", "column 'b' is empty in row 3"),
        ("name,a,b\nx,1,2\n", "'name' holds text"),
        ("label,a,b\n7,1,2\n", "--label-column"),
        ("a,a,b\n" + BODY, "2 columns are called 'a'"),
        ("a,b,c\n", "no row"),
        ("  1.0e+00  2.5e-07\n  3.0e+00  2.5e-0", "truncated"),
        ("a,t\n0.5,1700000000000000001\n", "'t' holds 1700000000000000001 in row 0"),
        (pd.DataFrame({"x": [np.ones(2000)] * 2}).to_csv(), r"row 0 .* elided with '\.\.\.'"),
        ('x\n"[1,2]"\n"[1,2,3]"\n', "row 1 of 'x' has 3 values, not 2"),
        ('x\n"[1,2]"\n"[1,two]"\n', "row 1 of 'x' is not a complete list"),
        ('x\n"[1,2]"\n"[1,2.2', "row 1 of 'x' is not a complete list"),
        ('x,y\n"[1,2]","[3,4]"\n', "--key x or y"),
        ("", "no rows"),
        ("0\n0.5\n1.25\n", "--header or --no-header"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
    ],
)
def test_invalid_or_ambiguous_table_is_refused(read, content, cause):
    with pytest.raises(ValueError, match=cause) as caught:
        read(content)
    assert "\n" not in str(caught.value)


def test_options_resolve_ambiguity(read):
    assert_array_equal(read("400,410,420\n" + BODY, header=True).X, X)
    assert_array_equal(read("400,410,420\n" + BODY, header=False).X, [[400, 410, 420], *X])
    assert_array_equal(read("400 410\n1 0.5 2\n2 3 4\n", header=True).X, [[0.5, 2], [3, 4]])
    assert_array_equal(read("0\n0.5\n1.25\n", header=True).X, [[0.5], [1.25]])
    assert_array_equal(read("a;b\n1,234;5\n", decimal=",").X, [[1.234, 5]])
    assert_array_equal(read("x;y,1,2\n", delimiter=",", id_column=0).X, [[1, 2]])


@pytest.mark.parametrize(
    ("header", "id_column", "label_column"), [("id,a,b,y\n", "id", "y"), ("", 0, "-1")]
)
def test_identifiers_are_preserved_verbatim(read, header, id_column, label_column):
    ids = ["007", "12345678901234567890123", "NA", "", " 1e5", 'a, "b"; c\nd', "#1"]
    quoted = [f'"{name.replace(chr(34), chr(34) * 2)}"' if "," in name else name for name in ids]
    rows = "".join(f"{name},{row}.5,2,0{row}\n" for row, name in enumerate(quoted))
    vectors = read(header + rows, id_column=id_column, label_column=label_column)
    assert [list(column) for column in vectors.carried.values()] == [ids, list(vectors.labels)]
    assert list(vectors.labels) == [f"0{row}" for row in range(7)]
    assert_array_equal(vectors.X, [[row + 0.5, 2] for row in range(7)])


def test_rows_beyond_the_sample_are_validated(tmp_path):
    path, start = tmp_path / "long.csv", "id,a,b\n" + "1,1,2\n" * 30_000
    path.write_text(start + '"x,y",0.5,2\n')
    with open_vectors(path, id_column="id", batch_elements=1000) as source:
        batches = list(source.batches())
    assert len(batches) > 1 and source.n_samples == 30_001
    assert (batches[-1].carried["id"][-1], batches[-1].X[-1, 0]) == ("x,y", 0.5)
    path.write_text(start + "1,oops,2\n")
    with pytest.raises(ValueError, match="line 30002 has 'oops' in column 'a'"):
        read_vectors(path, id_column="id")


def test_column_lookup_ignores_case_and_refuses_ambiguity(read):
    assert list(read("ID,a,b\n7,1,2\n", id_column="id").carried["ID"]) == ["7"]
    with pytest.raises(ValueError, match="-4 for 'index' or -3 for '0'"):
        read(TABLE_VARIANTS["pandas"], id_column="0")


def test_existing_name_is_not_expanded_as_a_glob(tmp_path):
    (tmp_path / "run1.csv.gz").write_bytes(gzip.compress(b"9,9,9\n"))
    (tmp_path / "run[1]*.csv.gz").write_bytes(gzip.compress(CLEAN.encode()))
    assert_array_equal(read_vectors(tmp_path / "run[1]*.csv.gz").X, X)


def test_samples_in_columns_are_identified_by_the_header(read):
    vectors = read("gene,s1,s2,s3\ng,1.5,2,3\nh,4,5,6\n", id_column="gene", transpose=True)
    assert_array_equal(vectors.X, [[1.5, 4], [2, 5], [3, 6]])
    assert list(vectors.carried["id"]) == ["s1", "s2", "s3"]


def test_description_states_the_inferred_layout(tmp_path):
    path = tmp_path / "t.csv"
    path.write_text("Results\nid;a;b\nx;1,5;2\ny;2,5;3\n")
    assert read_vectors(path, id_column="id").description == (
        f"{path}: 2 rows of 2 features (float64); columns a, b; carrying id; "
        "split at semicolons; with a header; decimal commas; 1 title line(s) skipped"
    )


WORDS = ["the", ",", '"', "1990", "nan", "#", '"x', "a\x85b", "|", '"', "a\xa0b", ";", 'y"']


@pytest.mark.parametrize("delimiter", [" ", "\t"])
@pytest.mark.parametrize("start", range(len(WORDS)))
def test_between_tabs_or_spaces_a_lone_quote_mark_is_text(read, delimiter, start):
    words = WORDS[start:] + WORDS[:start]
    lines = [f"{word}{delimiter}{row}.5{delimiter}-2\n" for row, word in enumerate(words)]
    vectors = read("".join(lines), id_column=0)
    assert list(vectors.carried["column0"]) == words
    assert_array_equal(vectors.X, [[row + 0.5, -2] for row in range(len(words))])


@pytest.mark.parametrize("plain", [0, 20_000])
def test_identifiers_that_pandas_quoted_between_tabs(read, plain):
    ids = ["plain"] * plain + ['5" nail', 'say "no"']
    table = pd.DataFrame({"id": ids, "a": 0.5, "b": 2}).to_csv(sep="\t", index=False)
    assert list(read(table, id_column="id").carried["id"]) == ids


def test_unbalanced_quotes_are_refused(read):
    with pytest.raises(ValueError, match="encloses whole rows"):
        read("id,a,b\n" + 'p,0.5,2\n"x,1,2\nq,3,4\n"y,5,6\nr,7,8\n', id_column="id")


def test_long_printed_arrays_span_lines(read):
    wide = np.random.default_rng(0).integers(-999, 999, (40, 700)) / 64
    assert_array_equal(read(pd.DataFrame({"x": list(wide), "n": 1}).to_csv()).X, wide)


def test_long_integers_stay_exact(read):
    assert read("t\n1700000000000000001\n-3\n").X.tolist() == [[1700000000000000001], [-3]]


def test_compression_suffix_is_case_insensitive(read):
    assert_array_equal(read(gzip.compress(CLEAN.encode()), "TABLE.CSV.GZ").X, X)


def test_json_lines(read):
    lines = [
        '{"id": 9007199254740993, "day": "2020-01-01", "more": null, "x": [1, 2]}\n\n',
        '{"x": [0.5, 4], "id": 2, "day": "7", "more": {"a": [1]}, "new": 1}',
    ]
    vectors = read("".join(lines), "a.jsonl", id_column=["id", "day"])
    assert_array_equal(vectors.X, [[1, 2], [0.5, 4]])
    assert [c.tolist() for c in vectors.carried.values()] == [[2**53 + 1, 2], ["2020-01-01", "7"]]
    assert_array_equal(
        read('{"a": 1, "b": 2}\n{"b": 0.5, "a": 3}', "a.jsonl").X, [[1, 2], [3, 0.5]]
    )


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('{"x": [1, 2]}\n{"x": [1, ', "truncated"),
        ('{"x": [1, 2]}\n{"y": [1, 2]}', "'x' is empty in row 1"),
        ('{"a": 1}\n{"a": 1, "b": 2}', "unexpected field"),
        ('{"x": [null, 2]}', "row 0 of 'x' has a missing value"),
        ("\n", "no rows"),
        ('{"x": [1, 2]}\n{"x": [NaN, 2]}', "no NaN"),
        ('{"embedding": ["1", "2"]}', "string> values, not vectors"),
        ('{"vector": {"text": [1, 2]}}', "nested objects with the fields text"),
        ('{"embedding": "AAAAAAAAoD4AAIC+"}', "base64"),
        ('{"embedding": "AAAAAAAAoD4AAIC+", "tags": [1, 2]}', "--key embedding or tags"),
    ],
)
def test_invalid_json_lines(read, content, cause):
    with pytest.raises(ValueError, match=cause):
        read(content, "a.jsonl")


def test_row_of_totals_is_refused(tmp_path):
    rows = np.tile(X, (4, 1))
    np.savetxt(path := tmp_path / "a.csv", [*rows, rows.sum(axis=0)], "%g", ",")
    with pytest.raises(ValueError, match="last row holds the totals"):
        read_vectors(path)
    np.savetxt(path, [*rows, rows.sum(axis=0) * [1, 1, 2]], "%g", ",")
    assert len(read_vectors(path).X) == 13


RECORDS = [{"x": row} for row in X.tolist()]
JSON_FORMS = {
    "records.json": json.dumps(RECORDS),
    "indented.json": json.dumps(RECORDS, indent=2),
    "matrix.json": json.dumps(X.tolist(), indent=1),
    "lines.json": "\n".join(map(json.dumps, RECORDS)),
    "arrays.json": "\n".join(map(json.dumps, X.tolist())),
    "arrays.jsonl": "\r\n\r\n".join(map(json.dumps, X.tolist())),
    "records.jsonl": json.dumps(RECORDS, indent=2),
    "nested.jsonl": "\n".join(json.dumps({"x": [row]}) for row in X.tolist()),
    "printed.jsonl": "\n".join(json.dumps({"x": str(row)}) for row in X.tolist()),
}


@pytest.mark.parametrize("name", JSON_FORMS)
def test_json_forms_give_the_same_matrix(read, name):
    assert_array_equal(read(JSON_FORMS[name], name).X, X)


def test_json_object_of_columns_is_refused(read):
    with pytest.raises(ValueError, match="one JSON object"):
        read(json.dumps({"ids": [1, 2, 3], "embeddings": X.tolist()}), "a.json")


def test_json_boolean_labels_and_unsigned_identifiers(read):
    ids = [5, 2**64 - 1, 2**63 + 1]
    lines = [
        json.dumps(record | {"id": i, "y": i == 5}) for i, record in zip(ids, RECORDS, strict=True)
    ]
    vectors = read("\n".join(lines), "a.jsonl", id_column="id", label_column="y")
    assert vectors.carried["id"].tolist() == ids
    assert vectors.labels.tolist() == ["true", "false", "false"]


@pytest.mark.parametrize(
    ("name", "header", "line"),
    [
        ("a.jsonl", "", '{{"x": [0.5, {}]}}\n'),
        ("a.jsonl", "", '{{"a": 0.5, "x": {}}}\n'),
        ("a.csv", "x\n", '"[0.5, {}]"\n'),
        ("a.csv", "a,x\n", "0.5,{}\n"),
    ],
)
def test_integers_in_text_are_never_rounded(read, name, header, line):
    start = header + line.format(1.5) * 20_000
    for exact in (2**60, "1.152921504606847e18"):
        assert read(start + line.format(exact), name).X[-1, 1] == 2**60
    with pytest.raises(ValueError, match=f"'x' holds {-(2**53) - 1} in row 20000"):
        read(start + line.format(-(2**53) - 1), name)


def test_index_beside_one_column_of_vectors(read):
    vectors = read(pd.DataFrame({"x": X.tolist()}).to_csv(), key="x")
    assert_array_equal(vectors.X, X)
    assert list(vectors.carried["index"]) == ["0", "1", "2"]
