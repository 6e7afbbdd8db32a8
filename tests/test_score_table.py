"""Reading another model's scores, as people really save them."""

import pytest
from conftest import checked, touch

import cxr_ray
from cxr_ray.catalog.score_table import read_scores

FILES = ["films/a/1.png", "films/b/1.png", "films/b/2.png", "films/b/3.png"]


@pytest.fixture
def read(tmp_path):
    touch(tmp_path, *FILES)
    labels = ["Effusion", "Mass", "No Finding", "No Finding"]
    rows = [
        f"{file},{label},{n}" for n, (file, label) in enumerate(zip(FILES, labels, strict=True))
    ]
    (tmp_path / "labels.csv").write_text("\n".join(["path,labels,patient", *rows]))
    sources = {"s": {"kind": "table", "path": tmp_path / "labels.csv"}}
    study, images, *_ = checked({"sources": sources}, "split.folds=2")

    def read(text, required=None):
        (tmp_path / "scores.csv").write_text(text)
        table = read_scores(tmp_path / "scores.csv", study, images, required)
        return table._replace(scores=table.scores.rename(lambda path: path.split("films/")[-1]))

    return read


@pytest.mark.parametrize(
    "path",
    [
        "films/a/1.png",
        "./films/a/1.png",
        "a/1.png",
        "a/1",
        "/mnt/x/films/a/1.jpg",
        r"D:\films\a\1.png",
    ],
)
def test_a_row_finds_its_image_however_the_path_is_written(read, path):
    table = read(f"path,Effusion\n{path},0.5\nelsewhere/a/1.png,0.9\n")
    assert table.scores.to_dict() == {"Effusion": {"a/1.png": 0.5}}
    assert (table.unmatched_rows, table.classes_without_column) == (1, ["Mass"])


def test_an_empty_column_costs_its_class_and_no_image(read):
    table = read("path,Effusion,Mass\n2.png,0.1,\n")
    assert (table.scores.shape, table.classes_without_column) == ((1, 1), ["Mass"])


def test_headings_and_numbers_are_read_as_a_person_would(read):
    text = "File;pleural effusion;MASS;called\n2.png;87%;−1,5;x\n3.png;N/A;2;\n2.png;0,87;-1.5;\n"
    assert read(text).scores.to_dict("index") == {"b/2.png": {"Effusion": 0.87, "Mass": -1.5}}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("path,Effusion\n1.png,0.5", "row 2: 1.png could be"),
        ("path,Effusion\n2.png,high", "row 2: the score 'high'"),
        ("path,Effusion\n2.png,inf", "is no number"),
        ("path,Effusion\n2.png,0.1\nb/2.png,0.2", "row 3: row 2 gives"),
        ("path,Effusion\n9.png,0.1", "no row names an image"),
        ("path,Hernia\n2.png,0.1", "no scores for Effusion, Mass"),
        ("path,Effusion,Pleural effusion\n2.png,0.1,0.2", "could each be Effusion"),
        ("name of film,Effusion\n2.png,0.1", "needs a column `path`"),
    ],
)
def test_a_doubtful_table_is_refused_with_its_cause(read, text, message):
    with pytest.raises(cxr_ray.InputError, match=message):
        read(text)


def test_a_class_that_the_study_names_must_have_a_column(read):
    with pytest.raises(cxr_ray.InputError, match="no scores for Mass"):
        read("path,Effusion\n2.png,0.1", required=["Effusion", "Mass"])
