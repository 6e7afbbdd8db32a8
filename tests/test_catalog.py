from collections import Counter

import numpy as np
import pytest
from conftest import REAL_DATA, checked, needs_real_data

from cxr_ray import InputError
from cxr_ray.catalog.entry import parse_age
from cxr_ray.catalog.findings import NIH_FINDINGS
from cxr_ray.catalog.stored import from_table, to_table
from cxr_ray.catalog.task import label_matrix
from cxr_ray.cohort.cohort import rarest_finding
from cxr_ray.stages.survey import survey, used
from cxr_ray.study.file import load_study

TABLE = """path,labels,patient,view,age,sex
im/a.png,Effusion|Mass,007,PA,57,F
im/b.png,No Finding,7,AP,60,M
im/c.png,Rib fracture,8,PA,,
im/d.png,,9,PA,3,M
im/e.png,Mass,10,L,4,F
"""


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


def listed(kind, path, *overrides):
    return survey(load_study({"sources": {"s": {"kind": kind, "path": path}}}, overrides))


def table(tmp_path, text, *overrides):
    touch(tmp_path, *(f"im/{name}.png" for name in "abcdef"))
    (tmp_path / "t.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return listed("table", tmp_path / "t.csv", *overrides)


def labels(images, *classes):
    return label_matrix(images, classes).tolist()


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
        TABLE.replace("path,labels,patient", "Path,Labels,Patient_ID"),
        TABLE.replace("Effusion|Mass", "MASS|pleural effusion").replace("No Finding", "normal"),
        "\n".join([TABLE.splitlines()[0], *TABLE.splitlines()[:0:-1]]),
    ],
)
def test_a_table_reads_the_same_as_people_save_it(tmp_path, saved):
    assert to_table(table(tmp_path, saved).images) == to_table(table(tmp_path, TABLE).images)


def test_spellings_of_a_users_finding_are_one_class(tmp_path):
    found = table(tmp_path, TABLE + "im/f.png,RIB  FRACTURE,11\n", "task.classes=[rib_fracture]")
    assert found.study.classes == ("Rib fracture",)
    assert labels(used(found.images), "Rib fracture") == [[0], [0], [1], [1]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TABLE.replace("labels", "dx"), "needs a column `labels`; its header is 'path,dx"),
        (TABLE.replace("Effusion|Mass", '"Effusion, Mass"'), "row 2: .*write them as a|b"),
        (TABLE.replace("Effusion|Mass", "Effusion,Mass"), "row 2: 7 cells under 6 headings"),
        (TABLE.replace("Effusion|Mass", "Normal|Mass"), "row 2: .*both normal and not"),
        (TABLE.replace("Rib fracture", "mean"), "row 4: 'mean' cannot be"),
        (TABLE.replace("Rib fracture", '"Rib'), "row 4: a quote is not closed"),
        (TABLE.replace("im/b.png", ""), "row 3: the path is blank"),
        (TABLE + "im/b.png,Mass,7\n", "row 7: im/b.png is also in row 3"),
        (TABLE.replace("view", "Patient"), "row 1: 'patient' and 'Patient' could each be"),
        (TABLE.replace("Rib", "Côte").encode("cp1252"), "row 4: not UTF-8"),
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
    assert labels(used(found.images), *found.study.classes) == [[1, 1, 0], [0, 0, 1]]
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


def test_patients_of_different_sources_never_collide(tmp_path):
    second = f"sources.other={{kind: table, path: {tmp_path / 't.csv'}}}"
    images = table(tmp_path, TABLE.replace("007", "").replace(",8,", ",NA,"), second).images
    assert images["group"].nunique() == 10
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


def test_folders_give_class_role_and_patient(tmp_path):
    touch(tmp_path, "train/NORMAL/IM-1-1.jpeg", "test/Pneumonia/deep/person2_a.PNG", "loose.png")
    touch(tmp_path, "train/NORMAL/.DS_Store", "train/NORMAL/Thumbs.db", "__MACOSX/x.png", "a.txt")
    (tmp_path / "train/NORMAL/loop").symlink_to(tmp_path)
    pattern = r"sources.s.patient_pattern=(person\d+)|(IM-\d+)"
    found = listed("folders", tmp_path, pattern, "task.kind=multiclass")
    assert found.study.classes == ("Pneumonia", "No Finding")
    assert found.images[["patient", "given_role", "excluded"]].to_numpy().tolist() == [
        [None, None, "no label"],
        ["person2", "test", None],
        ["IM-1", "train", None],
    ]


def test_nih_in_its_full_layout(tmp_path):
    (tmp_path / "Data_Entry_2017.csv").write_text(
        "Image Index,Finding Labels,Follow-up #,Patient ID,Patient Age,Patient Sex,View Position,"
        "OriginalImage[Width,Height],OriginalImagePixelSpacing[x,y],\n"
        "1_0.png,Hernia|Pleural_Thickening,0,1,058Y,M,PA,2682,2749,0.143,0.143,\n"
        "2_0.png,No Finding,0,2,412,F,AP,2682,2749,0.143,0.143\n"
    )
    (tmp_path / "train_val_list.txt").write_text("1_0.png\r\n")
    (tmp_path / "test_list.txt").write_text("2_0.png")
    touch(tmp_path, "images_001/images/1_0.png", "images_002/images/2_0.jpg")
    images = listed("nih", tmp_path).images
    assert images[["age", "sex", "given_role", "excluded"]].to_numpy().tolist() == [
        [58, "M", "train", None],
        [None, "F", "test", None],
    ]
    assert labels(images, "Hernia", "COVID-19", "Tuberculosis") == [[1, 0, -1], [0, 0, -1]]
    touch(tmp_path, "masks/1_0.png")
    with pytest.raises(InputError, match=r"row 2: 1_0\.png could be"):
        listed("nih", tmp_path)


@pytest.mark.parametrize(
    ("finding", "patient", "covid_pneumonia_normal"),
    [
        ("COVID-19", 2, [1, -1, 0]),
        ('"COVID-19, ARDS"', 2, [1, -1, 0]),
        ("Pneumonia/Viral/COVID-19", 2, [1, -1, 0]),
        ("Streptococcus", 2, [0, 1, 0]),
        ("Pneumocystis", 2, [0, 1, 0]),
        ("Pneumonia/Fungal/Aspergillosis", 2, [0, 1, 0]),
        ("Pneumonia/Aspiration", 2, [0, 1, 0]),
        ("ARDS", 2, [0, -1, 0]),
        ("No Finding", 2, [0, 0, 1]),
        ("No Finding", 1, [-1, 0, -1]),
        ("todo", 2, [-1, -1, -1]),
        ("Unknown", 2, [-1, -1, -1]),
    ],
)
def test_what_a_row_of_cohens_says(tmp_path, finding, patient, covid_pneumonia_normal):
    (tmp_path / "metadata.csv").write_text(
        "patientid,finding,view,modality,filename\n"
        f"1,COVID-19,PA,X-ray,a.jpg\n{patient},{finding},AP Supine,X-ray,b.jpg\n"
    )
    images = listed("cohen", tmp_path).images
    assert labels(images, "COVID-19", "Pneumonia", "No Finding")[1] == covid_pneumonia_normal
    assert labels(images, "Hernia") == [[-1], [-1]]
    assert list(from_table(to_table(images))["findings"]) == list(images["findings"])


@pytest.mark.parametrize(
    ("text", "years"), [("57,5", 57.5), ("018M", 1.5), ("50+", 50), ("?", None)]
)
def test_ages(text, years):
    assert parse_age(text) == years


@needs_real_data
def test_every_row_of_the_real_cohen_table_is_accounted_for():
    images = listed("cohen", REAL_DATA / "cohen").images
    assert Counter(images["excluded"]) == {
        None: 268,
        "CT, not a radiograph": 84,
        "lateral view": 57,
        "no label": 90,
        "file is missing": 7,
    }
    assert Counter(label_matrix(used(images), ["COVID-19"])[:, 0]) == {1: 194, 0: 68, -1: 6}


@needs_real_data
def test_the_real_nih_table_by_rarest_finding():
    images = listed("nih", REAL_DATA / "nih").images
    labels_NC = label_matrix(images, NIH_FINDINGS)
    assert (len(images), len(used(images)), images["group"].nunique()) == (112_120, 2763, 30_805)
    assert ((labels_NC == 1).sum(axis=1) > 1).sum() == 20_796
    # What the paper's rule allows, with its 124 COVID-19 images.
    assert np.bincount(rarest_finding(labels_NC))[:-1].clip(max=1000).sum() + 124 == 13_351
