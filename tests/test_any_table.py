"""Tables and folders as people have them: each is read rightly, or refused with its cause."""

import gzip
import json
import unicodedata

import pandas as pd
import pytest
from conftest import command, labels, listed, save_study, touch, write_rows
from hypothesis import given
from hypothesis import strategies as st
from test_catalog import TABLE, table
from test_readers import rows

from cxr_ray import InputError
from cxr_ray.catalog.dates import parse_dates
from cxr_ray.catalog.images_file import images_to_arrow
from cxr_ray.catalog.listing import used_images
from cxr_ray.catalog.table_files import read_text
from cxr_ray.catalog.views import parse_view


@given(st.text(st.characters(categories=["Ll", "Lu", "Lo", "Sm", "Pi", "Pf", "Nd"]), min_size=1))
def test_valid_utf8_is_never_taken_for_another_encoding(tmp_path_factory, word):
    text = unicodedata.normalize("NFC", f"path,note\na.png,{word}\n")
    path = tmp_path_factory.mktemp("text") / "t.csv"
    for encoding in ("utf-8", "utf-16"):
        path.write_text(text, encoding)
        assert read_text(path) == text


def with_labels(tmp_path, *cells, settings=()):
    lines = [f'im/{name}.png,"{cell}"\n' for name, cell in zip("abcdef", cells, strict=False)]
    return table(tmp_path, "path,labels\n" + "".join(lines), *settings)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-8-sig"])
@pytest.mark.parametrize("name", ["t.txt", "t.csv.gz"])
def test_each_of_excels_encodings_gives_the_same_table(tmp_path, encoding, name):
    text = TABLE.replace("Rib fracture", "Épanchement côté gauche")
    expected = images_to_arrow(table(tmp_path, text).images)
    data = text.replace(",", "\t").encode(encoding)
    touch(tmp_path, name, content=gzip.compress(data) if name.endswith(".gz") else data)
    assert images_to_arrow(listed("table", tmp_path / name).images) == expected


@pytest.mark.parametrize(
    "cell",
    [
        "Effusion + Mass",
        "Mass and pleural effusion",
        "Effusion Mass",
        "Effusion, Mass",
        "Effusion;mass",
        "['effusion', ' mass']",
        "['Effusion' 'Mass']",
        "Left pleural effusion|Masses",
        "large right-sided effusion & mass",
    ],
)
def test_labels_that_are_joined_or_qualified_count_for_their_findings(tmp_path, cell):
    found = with_labels(tmp_path, cell, "Effusion", "Mass", "normal")
    assert found.study.classes == ("Effusion", "Mass")
    assert labels(found.images, "Effusion", "Mass") == [[1, 1], [1, 0], [0, 1], [0, 0]]


@pytest.mark.parametrize(
    ("cell", "effusion"),
    [
        ("possible effusion", -1),
        ("Effusion?", -1),
        ("Effusion/Mass", -1),
        ("Pericardial effusion", -1),
        ("Efusion", -1),
        ("Hemoeffusion", -1),
        ("Abnormal", -1),
        ("not read", -1),
        ("Effusion negative", 0),
        ("No effusion", 0),
        ("Hernia", 0),
    ],
)
def test_a_label_that_only_mentions_a_finding_is_no_negative_for_it(tmp_path, cell, effusion):
    found = with_labels(
        tmp_path, cell, "Effusion", "normal", settings=["sources.s.rules_out=Effusion"]
    )
    assert labels(found.images, "Effusion")[0] == [effusion]
    assert bool(found.notes) == (effusion < 0)


def test_relabel_says_what_a_doubtful_label_means(tmp_path):
    relabel = (
        "sources.s.relabel={Pericardial effusion: Pericardial effusion, 'effusion?': Effusion}"
    )
    found = with_labels(
        tmp_path, "Pericardial effusion", "Effusion?", "Effusion", settings=[relabel]
    )
    assert labels(found.images, "Effusion") == [[0], [1], [1]] and not found.notes


@pytest.mark.parametrize(
    "sentence", ["The heart is wide", "Small effusion on the left.", "No change, lungs were clear"]
)
def test_a_reports_sentences_are_no_labels(tmp_path, sentence):
    with pytest.raises(InputError, match=r"row 3: the column 'labels' holds sentences"):
        with_labels(tmp_path, "Mass", sentence)
    found = table(tmp_path, f'path,Findings,Mass\nim/a.png,"{sentence}",1\nim/b.png,Clear,0\n')
    assert labels(found.images, "Mass") == [[1], [0]]


def test_a_class_called_negative_is_not_found_within_another_label(tmp_path):
    found = with_labels(tmp_path, "TB", "Negative", "TB negative", "TB positive")
    assert labels(found.images, "Tuberculosis") == [[1], [0], [0], [1]]


@pytest.mark.parametrize(
    "headings", ["Finding,Secondary finding", "label,label2", "Finding 1,Finding 2"]
)
def test_further_columns_of_labels_add_to_the_first(tmp_path, headings):
    found = table(
        tmp_path, f"path,{headings}\nim/a.png,Effusion,Mass\nim/b.png,Normal,\nim/c.png,Mass,\n"
    )
    assert labels(found.images, "Effusion", "Mass") == [[1, 1], [0, 0], [0, 1]]


def test_a_row_for_each_finding_may_say_that_it_is_absent(tmp_path):
    text = "path,finding,present\nim/a.png,Mass,1\nim/a.png,Edema,0\n"
    text += "im/b.png,Mass,0\nim/b.png,Edema,-1\n"
    assert labels(table(tmp_path, text).images, "Mass", "Edema") == [[1, 0], [0, -1]]


def test_a_second_table_without_exams_is_joined_by_patient_and_date(tmp_path):
    (tmp_path / "reports.csv").write_text(
        "MRN,date,labels\n1,2019-01-13,Mass\n2,2019-01-13,normal\n"
    )
    images = "path,MRN,date\nim/a.png,1,20190113\nim/b.png,1,20210515\nim/c.png,2,20190113\n"
    found = table(tmp_path, images, f"sources.s.label_table={tmp_path}/reports.csv")
    assert labels(found.images, "Mass") == [[1], [-1], [0]]


def test_a_second_table_that_mixes_up_the_patients_is_refused(tmp_path):
    (tmp_path / "reports.csv").write_text("Acc #,MRN,labels\n7,2,Mass\n8,1,normal\n")
    images = "path,MRN,accession\nim/a.png,1,7\nim/b.png,2,8\n"
    with pytest.raises(InputError, match="for 2 images, the row names another patient"):
        table(tmp_path, images, f"sources.s.label_table={tmp_path}/reports.csv")


def test_a_path_may_name_a_lateral_view(tmp_path):
    touch(
        tmp_path,
        "Mass/Lateral/1.png",
        "Mass/2_lat.png",
        "Mass/bilateral.png",
        "Mass/lateral-wall-3.png",
    )
    assert list(used_images(listed("folders", tmp_path).images)["name"]) == [
        "Mass/bilateral.png",
        "Mass/lateral-wall-3.png",
    ]


def test_a_blank_list_of_labels_is_normal_only_if_the_study_says_so(tmp_path):
    assert labels(with_labels(tmp_path, "Mass", "").images, "Mass") == [[1], [-1]]
    found = with_labels(tmp_path, "Mass", "", "?", settings=["sources.s.blank=negative"])
    assert labels(found.images, "Mass") == [[1], [0], [-1]]


def test_no_finding_rules_out_what_is_blank_but_no_device_and_nothing_uncertain(tmp_path):
    text = "path,No Finding,Edema,Mass,Support Devices\n"
    text += "im/a.png,1,,-1,\nim/b.png,1,,,1\nim/c.png,,1,1,0\n"
    images = table(tmp_path, text, "sources.s.rules_out=Mass").images
    assert labels(images, "Edema", "Mass", "Support Devices", "No Finding")[:2] == [
        [0, -1, -1, 1],
        [0, 0, 1, 1],
    ]


@pytest.mark.parametrize(
    ("other", "normal"), [("Fracture", -1), ("Scoliosis", -1), ("Portable", 1)]
)
def test_finding_columns_invent_no_normals(tmp_path, other, normal):
    text = f"path,Edema,{other}\nim/a.png,0,0\nim/b.png,0,1\nim/c.png,1,0\n"
    images = table(tmp_path, text, "sources.s.finding_columns=Edema").images
    assert labels(images, "No Finding") == [[1], [normal], [0]]


def test_a_column_of_ones_and_zeros_is_announced_and_a_stray_cell_in_it_is_refused(tmp_path):
    lines = [f"im/{name}.png,{n % 2},{n % 2},{n // 3}\n" for n, name in enumerate("abcdef")]
    text = "path,Mass,Portable,Scoliosis\n" + "".join(lines)
    found = table(tmp_path, text)
    assert (
        found.study.classes == ("Mass", "Scoliosis")
        and "hold 1 and 0: Scoliosis." in found.notes[0]
    )
    with pytest.raises(InputError, match="row 7: Scoliosis is 'l'"):
        table(tmp_path, text[:-2] + "l\n")


@pytest.mark.parametrize(
    ("heading", "cell", "reason"),
    [
        ("Frontal/Lateral", "Lateral", "lateral view"),
        ("Projection", "LAO", "oblique view"),
        ("Series Description", "Thorax seitlich", "lateral view"),
        ("Series Description", "Chest PA and lateral", None),
        ("Position", "LAT", "lateral view"),
        ("is_lateral", "1", "lateral view"),
        ("Modality", "CT", "CT, not a radiograph"),
        ("Body Part", "Hand", "another part of the body"),
        ("Body Part", "Chest and abdomen", None),
    ],
)
def test_any_column_that_names_another_kind_of_image_leaves_it_out(tmp_path, heading, cell, reason):
    found = table(
        tmp_path, f"path,labels,view,{heading}\nim/a.png,Mass,AP,{cell}\nim/b.png,Mass,AP,\n"
    )
    assert list(found.images["excluded"]) == [reason, None]


def test_views():
    written = [
        "AP Supine",
        "p.a.",
        "postero-anterior",
        "XTABLE LATERAL",
        "L",
        "PA RLD",
        "L5 S1",
        "Supine",
        "bilateral",
    ]
    assert list(map(parse_view, written)) == [
        "AP",
        "PA",
        "PA",
        "lateral",
        "lateral",
        "other",
        "other",
        "Supine",
        "bilateral",
    ]


@given(
    st.lists(
        st.lists(st.sampled_from(["1", "0", "-1"]), min_size=1, max_size=4), min_size=1, max_size=6
    )
)
def test_the_majority_of_an_images_readers_decides(tmp_path_factory, votes):
    lines = [
        f"im/{name}.png,R{n},{vote}\n"
        for name, own in zip("abcdef", votes, strict=False)
        for n, vote in enumerate(own)
    ]
    found = table(
        tmp_path_factory.mktemp("votes"),
        "path,reader,Mass\n" + "".join(lines),
        "sources.s.rules_out=Mass",
    )
    margins = [own.count("1") - own.count("0") for own in votes]
    assert labels(found.images, "Mass") == [[1 if x > 0 else 0 if x < 0 else -1] for x in margins]


def test_rows_for_findings_or_boxes_add_up_but_other_contradictions_are_refused(tmp_path):
    found = table(tmp_path, "path,labels\nim/a.png,Mass\nim/b.png,normal\nim/a.png,Edema\n")
    assert labels(found.images, "Mass", "Edema") == [[1, 1], [0, 0]]
    boxes = "path,x_min,Mass,Edema\nim/a.png,5,1,0\nim/a.png,9,0,1\n"
    assert labels(table(tmp_path, boxes).images, "Mass", "Edema") == [[1, 1]]
    with pytest.raises(InputError, match=r"row 3: im/a\.png is also in row 2"):
        table(tmp_path, boxes.replace("x_min", "bed"))


def test_an_image_under_two_patients_stays_twice_and_an_exams_images_stay_together(tmp_path):
    found = table(
        tmp_path, "path,labels,patient\nim/a.png,Mass,1\nim/a.png,Mass,1\nim/a.png,Mass,2\n"
    )
    assert list(found.images["patient"]) == ["1", "2"]
    found = table(
        tmp_path, "path,labels,accession\nim/a.png,Mass,1\nim/b.png,Mass,1\nim/c.png,Mass,2\n"
    )
    assert found.images["group"].nunique() == 2


@pytest.mark.parametrize(
    "written", ["{}", "{}.jpg", "im/{}", "export/im/{}.png", "/home/me/im/{}.png"]
)
def test_files_are_found_however_the_table_names_them(tmp_path, written):
    touch(tmp_path, "masks/a.png")
    found = table(tmp_path, f"image_id,labels\n{written.format('a')},Mass\nTotal,1\n")
    assert rows(found.images, "path", "excluded") == [[str(tmp_path / "im/a.png"), None]]


def test_one_missing_file_is_not_mistaken_for_another_of_its_name(tmp_path):
    touch(tmp_path, "other/x.png", "y.png")
    found = table(tmp_path, "path,labels\nx.png,Mass\ny.png,Mass\n")
    assert list(found.images["excluded"]) == ["file is missing", None]


def test_labels_come_from_a_second_table_by_exam(tmp_path):
    (tmp_path / "reports.csv").write_text(
        "Accession,MRN,Ward,Mass,Edema\n7.0,1,ICU,1,\n8,2,A,,\n99,3,A,1,1\n"
    )
    images = "path,AccessionNumber,view\nim/a.png,007,PA\nim/b.png,007,LL\n"
    images += "im/c.png,008,AP\nim/d.png,009,AP\nim/e.png,,AP\n"
    settings = [
        f"sources.s.{x}"
        for x in (f"label_table={tmp_path}/reports.csv", "blank=negative", "attributes=Ward")
    ]
    found = table(tmp_path, images, *settings)
    assert labels(found.images, "Mass", "Edema") == [[1, 0], [1, 0], [0, 0], [-1, -1], [-1, -1]]
    assert rows(used_images(found.images), "patient", "attribute:Ward") == [
        ["1", "ICU"],
        ["2", "A"],
    ]
    assert "2 images have no row, and 1 of its rows" in found.notes[0]
    with pytest.raises(InputError, match="no row's exam is that of an image"):
        table(tmp_path, images.replace(",00", ",X"), *settings)
    with pytest.raises(InputError, match="no exam, file name or patient in common"):
        table(tmp_path, "path,patient\nim/a.png,1\n", *settings)


@pytest.mark.parametrize(
    ("cells", "first"),
    [
        (["2019-02-01 10:30:00", ""], "2019-02-01"),
        (["20190201.0"], "2019-02-01"),
        (["43497"], "2019-02-01"),
        (["1 May 2019"], "2019-05-01"),
        (["01.02.2019"], "2019-02-01"),
        (["01/02/2019", "13/02/2019"], "2019-02-01"),
        (["2/1/19", "2/13/19"], "2019-02-01"),
        (["01/02/2019", "03/02/2019"], None),
        (["spring", "2019-02-01"], None),
    ],
)
def test_a_date_is_read_only_if_its_column_leaves_no_doubt(cells, first):
    dates, doubt = parse_dates(pd.Series(cells, dtype=object))
    assert dates[0] == first and bool(doubt) == (first is None)


@pytest.mark.parametrize(
    "layout",
    ["{role}_set/{label}/", "archive/{role}/{label}/", "{label}/{role}/", "{role}/{label}/images/"],
)
def test_split_folders_of_any_name_and_depth_are_no_classes(tmp_path, layout):
    for role in ("training", "test"):
        for label in ("NORMAL", "Mass"):
            folder = layout.format(role=role, label=label)
            others = [
                "lung masks/1.png",
                "1_mask.png",
                "thumbnails/1.png",
                "1.png:Zone.Identifier",
                "README",
            ]
            touch(tmp_path, *(folder + name for name in ["1.png", *others]))
    found = listed("folders", tmp_path)
    assert found.study.classes == ("Mass",) and len(found.images) == 16
    assert sorted(used_images(found.images)["given_role"]) == ["test", "test", "train", "train"]


@pytest.mark.parametrize("start", ["", "train/"])
def test_a_second_copy_inside_the_folder_is_left_out_unless_it_differs(tmp_path, start):
    names = [f"{start}NORMAL/1.png", f"{start}Mass/2.png"]
    touch(tmp_path, *names, *(f"chest_xray/{name}" for name in names))
    found = listed("folders", tmp_path)
    assert found.study.classes == ("Mass",) and list(used_images(found.images)["name"]) == sorted(
        names
    )
    touch(tmp_path, f"chest_xray/{start}Mass/3.png")
    with pytest.raises(InputError, match="chest_xray/ has the same folders"):
        listed("folders", tmp_path)


def test_check_accounts_for_every_column_and_role(tmp_path):
    touch(tmp_path, *(f"{n}.png" for n in range(20)))
    lines = [f"{n}.png,{n // 2},{n % 2 or '0' if n else ''},1,[b]x\n" for n in range(20)]
    (tmp_path / "t.csv").write_text("File,MRN,Mass,Portable,[red]Note\n" + "".join(lines))
    study = save_study(tmp_path / "s.yaml", {"sources": {"s": {"kind": "table", "path": "t.csv"}}})
    summary = json.loads(command("check", study, "--json").stdout)
    assert (summary["listed"], summary["used"], summary["patients"]) == (20, 19, 10)
    assert summary["classes"] == {"Mass": {"positive": 10, "negative": 9, "unknown": 0}}
    assert sum(role["images"] for role in summary["roles"].values()) == 19
    (columns,) = summary["columns"]["s"].values()
    assert columns == {
        "File": "path",
        "MRN": "patient",
        "Mass": "the finding Mass",
        "Portable": None,
        "[red]Note": None,
    }
    assert "Unused columns: Portable, [red]Note." in command("check", study).stdout


def test_numbered_label_columns_of_1_and_0_are_findings(tmp_path):
    rows = [{"path": f"{n}.png", "label_1": n % 2, "label_2": n // 2} for n in range(4)]
    touch(tmp_path, *(row["path"] for row in rows))
    found = listed("table", str(write_rows(tmp_path / "labels.csv", rows)))
    assert len(found.study.classes) == 2
    assert labels(found.images, *found.study.classes) == [[0, 0], [1, 0], [0, 1], [1, 1]]
