"""Tables as people save them, read into the tensors of models that only pass them on."""

import csv
import io
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from oarlock.errors import InvalidInput, LoadError, TooLarge
from oarlock.spec.description import Encoder
from oarlock.spec.limits import Limit
from oarlock.tasks import tables
from oarlock.tasks.items import Table
from oarlock.tasks.tables.categories import Categories
from oarlock.tasks.tables.csv_rows import read_rows
from support import onnx_models
from support.loaded_tasks import Loaded

PEOPLE = {"age": [[31], [4]], "Income____": [1234.5, np.nan], "city": [["Oslo, Norway"], ["Århus"]]}
CLEAN = 'age,Income ($),city\n31,1234.5,"Oslo, Norway"\n4,,Århus\n'
MATRIX = [[1.5, 2, -3], [4, np.nan, 6000]]


@pytest.fixture(scope="module")
def people(tmp_path_factory):
    inputs = "int64[N, 1] age, float[N] Income____, string[N, 1] city"
    file = onnx_models.save(
        tmp_path_factory.mktemp("people"), f"g ({inputs}) => (int64[N, 1] y) {{ y = Abs(age) }}"
    )
    return Loaded(tables.find, file.parent)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return onnx_models.scale(tmp_path_factory.mktemp("matrix")).parent


@pytest.fixture(scope="module")
def matrix(folder):
    return Loaded(tables.find, folder)


def table(content):
    if isinstance(content, dict):
        return Table("json", json.dumps(content).encode())
    return Table("csv", content.encode() if isinstance(content, str) else content)


def read(loaded, content, **options):
    return {name: array.tolist() for name, array in loaded.tensors(table(content), **options).items()}


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r").rstrip(),
        ",,\n" + CLEAN.replace("\n", "\n\n  \n") + ",,\n",
        CLEAN.replace("4,,", "4,n/a,"),
        CLEAN.replace("\n", ",,\n"),
        "Customers by age, 2024\nage\n\n" + CLEAN,
        "sep=;\nage;Income ($);city\n31;1.234,5;Oslo, Norway\n4;;Århus\n",
        "age\tIncome ($)\tcity\n31.0\t1 234,5\tOslo, Norway\n4\tNaN\tÅrhus\n",
        ',CITY , note, Age, income\n0, "Oslo, Norway", "two\nlines", 31, "1,234.5"\n1, Århus ,, 4,\n',
        CLEAN.partition("\n")[2],
        {
            "columns": ["city", "id", "AGE", "income"],
            "rows": [["Oslo, Norway", 1, 31, 1234.5], ["Århus", 2, 4, None]],
        },
        {"rows": [[31, 1234.5, "Oslo, Norway"], [4.0, float("nan"), "Århus"]]},
        {
            "rows": [
                {"age": 31, "Income ($)": 1234.5, "city": "Oslo, Norway", "id": [1]},
                {"city": "Århus", "income": None, "Age": "4"},
            ]
        },
    ],
)
def test_every_way_of_saving_a_table_gives_the_same_tensors(people, content):
    np.testing.assert_equal(read(people, content), PEOPLE)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("age,incone,city\n1,2,a", r"header \(row 1\) lacks the column 'Income____'"),
        ("years,pay,town\n1,2,a", "lacks the columns 'age', 'Income____', 'city'"),
        ("AGE,Age,income,city\n1,2,3,a", r"'age' more than once \('AGE', 'Age'\)"),
        ("Title\n\n" + CLEAN + "5,lots,Rome", "Row 6, column 'Income____': 'lots' is not a number"),
        (CLEAN + ",1,Rome", "Row 4, column 'age': the value is missing"),
        (CLEAN + "1.5,1,Rome", "Row 4, column 'age': '1.5' is not a whole number"),
        (CLEAN + "1e30,1,Rome", "Row 4, column 'age': '1e30' is not a whole number that fits int64"),
        (CLEAN + "1,1e39,Rome", "Row 4, column 'Income____': '1e39' does not fit float32"),
        (CLEAN + "1,1_0,Rome", "'1_0' is not a number"),
        (CLEAN + "1,2,Oslo, Norway", "Row 4 has 4 cells, and the header has 3; put a cell that holds ','"),
        (CLEAN + "1,2", "Row 4 has 2 cells, and the header has 3, so it lacks column 'city'"),
        (CLEAN + '1,2,"Rome\n3,4,Bern', "Row 4 has a double quote"),
        ('age,income,city\n1,"1,234",a', "Row 2, column 'Income____': '1,234' could be 1234 or 1.234"),
        ("age;income;city\n1;1.234;a", "'1.234' could be 1234 or 1.234"),
        ("age;income;city\n1;0.5;a\n1;0,5;a\n1;1,234;a", "Row 4, .* could be"),
        ("age,income,city\n", "a header, but no rows"),
        ("\n,,\n", "has no rows"),
        (CLEAN.encode("cp1252"), "not UTF-8"),
        (b"PK\x03\x04...", "xlsx"),
        (
            {"rows": [{"age": 1, "income": 2, "city": "a"}, {"age": 1, "income": 2}]},
            "Row 2 lacks the column 'city'",
        ),
        ({"rows": [[1, 2, "a"], [1, [2], "a"]]}, r"Row 2, column 'Income____': \[2\] is not a number"),
        ({"rows": [[1, 2, None]]}, "Row 1, column 'city': expected text, not null"),
        ({"rows": [[1, 2, "\ud83d"]]}, "half of a surrogate pair"),
        ({"rows": [[1, 2, "a"], [1, 2]]}, "Row 2 has 2 values"),
        ({"rows": [[1, 2]]}, "Row 1 has 2 values, but the model takes 3: 'age'"),
        ({"rows": []}, "one or more rows"),
    ],
)
def test_what_is_wrong_or_ambiguous_is_named_with_its_row(people, content, message):
    with pytest.raises(InvalidInput, match=message):
        read(people, content)


@pytest.mark.parametrize(
    "content",
    [
        "1.5,2,-3\n4,,6e3\n",
        "Measurements\n\na,b,c\n1.5,2,-3\n4,,6000\n",
        "1,5;2;\u22123\n4;;6.000\n",
        {"rows": [[1.5, 2, -3], [4, None, 6000]]},
        {"columns": ["a", "b", "c"], "rows": [[1.5, 2, -3], [4, None, 6000]]},
    ],
)
def test_a_matrix_without_names_takes_rows_in_order(matrix, content):
    np.testing.assert_equal(read(matrix, content, match="position"), {"x": MATRIX})


@pytest.mark.parametrize("first", ["n/a,n/a,n/a", ",,", "NA,,"])
def test_a_first_row_without_numbers_is_still_a_row(matrix, first):
    np.testing.assert_equal(read(matrix, f"{first}\n4,5,6"), {"x": [[np.nan] * 3, [4, 5, 6]]})


@pytest.mark.parametrize("content", ["b,a,c\n1,2,3", {"columns": ["b", "a", "c"], "rows": [[1, 2, 3]]}])
def test_names_that_cannot_be_checked_are_refused(matrix, content):
    with pytest.raises(InvalidInput, match="match=position"):
        read(matrix, content)


@given(st.lists(st.lists(st.text(' a,"\n', max_size=4), min_size=2, max_size=3), max_size=3))
def test_cells_are_read_as_typed(rows):
    csv.writer(file := io.StringIO()).writerows(rows)
    assert [cells for _, cells in read_rows(file.getvalue().encode(), ",", strict=True)] == rows


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"rows": [{"a": 1, "b": 2, "c": 3}]}, "list them as `columns:` in model.yaml"),
        ("id,a,b,c\n0,1,2,3\n", "4 cells, but the model takes 3, which have no names"),
        ("1,oops,3\n4,5,6\n", "Row 1, column 2: 'oops' is not a number"),
        ("1,2\n4,5,6\n", "Row 1 has 2 cells"),
        ("#DIV/0!,,\n4,5,6\n", "Row 1, column 1: '#DIV/0!' is not a number"),
        ('31.250,1,1\n"1,5",1,1\n', "'31.250' could be"),
        ("7\n4,5,6\n", "Row 1 has 1 cell"),
        ("a,b,c\nx,y,z\n4,5,6\n", "names its columns"),
        ("0,1,2\n0.5,1.5,2.5\n", "could be pandas' header or data"),
    ],
)
def test_a_matrix_without_names_never_drops_or_guesses_a_row(matrix, content, message):
    with pytest.raises(InvalidInput, match=message):
        read(matrix, content)


def test_a_stray_decimal_comma_changes_no_other_row(matrix):
    assert read(matrix, '31.250,0.5,1\n"1,5",1,1\n') == {"x": [[31.25, 0.5, 1], [1.5, 1, 1]]}


def test_a_category_that_pandas_learnt_with_its_quotes_is_found():
    assert Categories(Encoder((' "a"', ' "b"'))).of_csv_cell("a") == ' "a"'


def test_columns_in_model_yaml_name_a_matrix(folder):
    loaded = Loaded(tables.find, folder, columns=["a", "A", "b"])
    assert (
        read(loaded, "B,A,a\n3,2,1")
        == read(loaded, {"rows": [{"b": 3, "a": 1, "A": 2}]})
        == {"x": [[1, 2, 3]]}
    )
    for columns, message in [
        (["a", "b"], "there are 2, but the input has 3"),
        (["a", "b", "a"], "'a' is there twice"),
    ]:
        with pytest.raises(LoadError, match=message):
            Loaded(tables.find, folder, columns=columns)


def test_a_long_table_keeps_its_order_and_stops_at_the_limit(matrix):
    content = "".join(f"{row},0,0\n" for row in range(50_000))
    assert [row[0] for row in read(matrix, content)["x"]] == list(range(50_000))
    with pytest.raises(TooLarge, match="--max-tensor-mb"):
        read(matrix, content, limit=Limit(100_000, "--max-tensor-mb"))


bits = st.sampled_from([*',;\t\n\r".-0123e \0', "age", "city", "income", "1,234", "nan", "²", "٣"])
cells = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4) | st.just([0, [1], 0])


@given(
    st.lists(bits, max_size=30).map("".join)
    | st.fixed_dictionaries({"rows": st.lists(st.lists(cells, min_size=3, max_size=3))})
)
def test_any_table_is_read_or_refused_with_a_message(people, matrix, content):
    for loaded in (people, matrix):
        try:
            assert len(set(map(len, read(loaded, content).values()))) == 1
        except InvalidInput as error:
            assert str(error).endswith((".", "?"))
