from collections import Counter

import pandas as pd
import pytest
import xlsxwriter
from conftest import checked, labels, listed, touch

from cxr_ray import InputError
from cxr_ray.catalog.images_file import images_to_arrow
from cxr_ray.catalog.listing import used_images

TABLE = """path,labels,patient,view,age,sex
im/a.png,Effusion|Mass,007,PA,57,F
im/b.png,No Finding,7,AP,60,M
im/c.png,Rib fracture,8,PA,,
im/d.png,,9,PA,3,M
im/e.png,Mass,10,L,4,F
"""


def table(tmp_path, text, *overrides):
    touch(tmp_path, *(f"im/{name}.png" for name in "abcdef"))
    (tmp_path / "t.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return listed("table", tmp_path / "t.csv", *overrides)


def test_a_table_rules_out_only_what_it_names(tmp_path):
    found = table(tmp_path, TABLE)
    assert found.study.classes == ("Effusion", "Mass", "Rib fracture")
    assert labels(found.images, "Effusion", "Rib fracture", "Hernia")[:4] == [
        [1, 0, -1],
        [0, 0, -1],
        [0, 1, -1],
        [-1, -1, -1],
    ]
    assert list(found.images["excluded"]) == [None, None, None, "no label", "lateral view"]
    assert list(found.images["patient"][:2]) == ["007", "7"]


def test_a_source_can_rule_out_more(tmp_path):
    images = table(tmp_path, TABLE, "sources.s.rules_out=[hernia]").images
    assert labels(images, "Hernia") == [[0], [0], [0], [-1], [0]]


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + TABLE.replace("\n", "\r\n"),
        TABLE.replace("\n", "\r"),
        "sep=;\n" + TABLE.replace(",", ";"),
        TABLE.replace(",", "\t"),
        TABLE.replace(",", " , ").replace("|", " | "),
        "Ward 7, export\n\n" + TABLE.replace("\n", "\n,,,,,\n\n"),
        TABLE.replace("\n", ",,\n"),
        TABLE.replace("im/", ".\\im\\"),
        TABLE.replace("im/", "C:\\Users\\me\\im\\"),
        TABLE.replace("path,labels,patient", "Path,Labels,Patient_ID"),
        TABLE.replace("Effusion|Mass", "MASS|pleural effusion").replace("No Finding", "normal"),
        "\n".join([TABLE.splitlines()[0], *TABLE.splitlines()[:0:-1]]),
    ],
)
def test_a_table_reads_the_same_as_people_save_it(tmp_path, saved):
    assert images_to_arrow(table(tmp_path, saved).images) == images_to_arrow(
        table(tmp_path, TABLE).images
    )


def test_spellings_of_a_users_finding_are_one_class(tmp_path):
    found = table(tmp_path, TABLE + "im/f.png,RIB  FRACTURE,11\n", "task.classes=[rib_fracture]")
    assert found.study.classes == ("Rib fracture",)
    assert labels(used_images(found.images), "Rib fracture") == [[0], [0], [1], [1]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TABLE.replace("labels", "dx"), "needs a column `labels`.* its header is 'path,dx"),
        (TABLE.replace("Effusion|Mass", '"Effusion, left"'), "row 2: .*write them as a|b"),
        (TABLE.replace("Effusion|Mass", "Effusion,Mass"), "row 2: 7 cells under 6 headings"),
        (TABLE.replace("Effusion|Mass", "Normal|Mass"), "row 2: .*both normal and not"),
        (TABLE.replace("Rib fracture", "mean"), "row 4: 'mean' cannot be"),
        (TABLE.replace("Rib fracture", '"Rib'), "row 4: a quote is not closed"),
        (TABLE.replace("im/b.png", ""), "row 3: the path is blank"),
        (TABLE + "im/b.png,Mass,7\n", "row 7: im/b.png is also in row 3"),
        (TABLE.replace("view", "Patient"), "row 1: 'patient' and 'Patient' could each be"),
        ("", "it is empty"),
        ("path,labels\n", "lists no images"),
    ],
)
def test_a_doubtful_table_is_refused_with_its_row(tmp_path, text, message):
    with pytest.raises(InputError, match=rf"t\.csv.*{message}"):
        table(tmp_path, text)


@pytest.mark.parametrize(
    ("classes", "message"),
    [
        ("[Efusion]", "nearest finding is 'Effusion'"),
        ("[Mass, mass]", "listed twice"),
        ("[Mass, Hernia]", "no usable image has 'Hernia'"),
    ],
)
def test_a_class_that_cannot_be_learned_is_refused(tmp_path, classes, message):
    study = table(tmp_path, TABLE).study.model_dump()
    with pytest.raises(InputError, match=message):
        checked(study, f"task.classes={classes}")


def test_a_multiclass_task_says_what_it_leaves_out(tmp_path):
    task = ["task.kind=multiclass", "task.classes=[Effusion, Mass, Normal]"]
    found = table(tmp_path, TABLE, *task)
    assert labels(used_images(found.images), *found.study.classes) == [[1, 1, 0], [0, 0, 1]]
    assert found.images["excluded"][2] == "in none of the study's classes"
    strict = table(tmp_path, TABLE, *task, "task.several_findings=exclude")
    assert strict.images["excluded"][0] == "several findings"


@pytest.mark.parametrize(("missing", "stops"), [(2, False), (3, True)])
def test_more_than_one_per_cent_missing_stops_unless_partial(tmp_path, missing, stops):
    touch(tmp_path, *(f"{n}.png" for n in range(missing, 200)))
    rows = "".join(f"{n}.png,{'Mass' if n % 2 else 'Normal'},{n}\n" for n in range(200))
    (tmp_path / "t.csv").write_text("path,labels,patient\n" + rows)
    study = {"sources": {"table": {"path": tmp_path / "t.csv"}}}
    if stops:
        with pytest.raises(InputError, match=r"3 of the 200 files.*t\.csv, row 2.*partial: true"):
            checked(study)
    found = checked(study, f"sources.table.partial={stops}")
    assert Counter(found.images["excluded"]) == {None: 200 - missing, "file is missing": missing}


def test_a_table_that_is_listed_twice_joins_its_known_patients_only(tmp_path):
    second = f"sources.other={{kind: table, path: {tmp_path / 't.csv'}}}"
    images = table(tmp_path, TABLE.replace("007", "").replace(",8,", ",NA,"), second).images
    assert images["group"].nunique() == 3 + 4
    assert images["patient"].isna().sum() == 4


@pytest.mark.parametrize(
    ("splits", "message"),
    [
        (("train", "Test"), r"row 3: patient P1 is in test here and in train at .*row 2"),
        (("train", "holdout"), "row 3: the split is 'holdout'"),
        (("", ""), "source s gives no split"),
    ],
)
def test_a_given_split_that_is_unusable_or_leaks_is_refused(tmp_path, splits, message):
    text = "path,labels,patient,split\nim/a.png,Mass,p1,{}\nim/b.png,Normal,P1,{}\n".format(*splits)
    with pytest.raises(InputError, match=message):
        table(tmp_path, text, "split.kind=given")


WIDE = """path,patient,view,age,sex,Effusion,mass,Rib fracture,bed
im/a.png,007,PA,57,F,1,1.0,0,12
im/b.png,7,AP,60,M,0,0,0,3
im/c.png,8,PA,,,0,0,1,4
im/d.png,9,PA,3,M,,-1,,5
im/e.png,10,L,4,F,0,1,0,6
"""


def test_a_column_per_finding_reads_as_a_labels_column(tmp_path):
    assert images_to_arrow(table(tmp_path, WIDE).images) == images_to_arrow(
        table(tmp_path, TABLE).images
    )
    partly = table(tmp_path, WIDE.replace("0,0,0,3", "0,-1,,3")).images
    assert labels(partly, "Effusion", "Mass", "Rib fracture", "No Finding")[1] == [0, -1, -1, -1]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (WIDE.replace("1.0", "maybe"), "row 2: Mass is 'maybe'"),
        (WIDE.replace("bed", "labels"), "row 1: both 'labels' and 'Effusion'"),
        (WIDE.replace("Rib fracture", "MASS"), "row 1: the heading 'MASS'"),
    ],
)
def test_doubtful_columns_are_refused(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        table(tmp_path, text)


@pytest.mark.parametrize("text", [TABLE, WIDE])
def test_excel_and_parquet_read_as_csv(tmp_path, text):
    expected = images_to_arrow(table(tmp_path, text).images)
    frame = pd.read_csv(tmp_path / "t.csv", dtype={"patient": str})
    frame.to_parquet(tmp_path / "t.parquet")
    with pd.ExcelWriter(tmp_path / "t.xlsx", engine="xlsxwriter") as book:
        pd.DataFrame({"Read me": ["notes"]}).to_excel(book, sheet_name="About")
        frame.to_excel(book, sheet_name="Images", startrow=2, startcol=1, index=False)
    for name in ("t.parquet", "t.xlsx"):
        assert images_to_arrow(listed("table", tmp_path / name).images) == expected
        (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:-99])
        with pytest.raises(InputError, match="not a whole"):
            listed("table", tmp_path / name)


def test_a_normal_image_has_no_pneumonia_of_any_cause(tmp_path):
    images = table(tmp_path, TABLE.replace("Rib fracture", "viral pneumonia")).images
    assert labels(images, "Pneumonia")[:3] == [[-1], [0], [1]]


def test_a_misspelt_rules_out_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"rules_out: .*nearest finding is 'Hernia'"):
        table(tmp_path, TABLE, "sources.s.rules_out=[Hernya]")


def test_a_patient_merged_over_rows_in_excel_stands_for_each(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "t.xlsx") as book:
        sheet = book.add_worksheet()
        for number, row in enumerate([["path", "labels", "patient"], ["a", "Mass"], ["b", "Mass"]]):
            sheet.write_row(number, 0, row)
        sheet.merge_range("C2:C3", 17)
    assert list(listed("table", tmp_path / "t.xlsx").images["patient"]) == ["17", "17"]


def test_finding_columns_tell_findings_from_other_flags(tmp_path):
    text = "path,Mass,No Finding,contrast\nim/a.png,0,1,1\nim/b.png,1,0,0\n"
    with pytest.raises(InputError, match=r"row 2: .*'contrast'.*finding_columns"):
        table(tmp_path, text)
    images = table(tmp_path, text, "sources.s.finding_columns=[mass]").images
    assert labels(images, "Mass", "No Finding", "contrast") == [[0, 1, -1], [1, 0, -1]]


def test_a_full_stop_after_a_known_finding_makes_no_new_class(tmp_path):
    touch(tmp_path, "a.png", "b.png", "c.png")
    (tmp_path / "t.csv").write_text("path,labels\na.png,Mass\nb.png,Mass.\nc.png,No Finding.\n")
    found = listed("table", tmp_path / "t.csv")
    assert found.study.classes == ("Mass",) and labels(found.images, "Mass") == [[1], [1], [0]]
