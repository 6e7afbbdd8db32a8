"""CheXpert, MIMIC-CXR and the other large sets, each in the layout of its download."""

import gzip

import pytest
from conftest import checked, dicom, labels, listed, read_rows, touch, write_phantoms
from test_readers import PIXELS, rows

import cxr_ray
from benchmarks.speed.mimic_size import write_download
from cxr_ray import InputError
from cxr_ray.starting.command import write_study

CHEXPERT_HEADER = (
    "Path,Sex,Age,Frontal/Lateral,AP/PA,No Finding,Cardiomegaly,Edema,Pleural Effusion,"
    "Support Devices\n"
)


@pytest.fixture
def chexpert(tmp_path):
    tables = {
        "train": [
            "patient00001/study1/view1_frontal.jpg,Female,68,Frontal,AP,1.0,,,,1.0",
            "patient00002/study2/view1_frontal.jpg,Male,87,Frontal,PA,,-1.0,1.0,0.0,",
            "patient00002/study2/view2_lateral.jpg,Male,87,Lateral,,,-1.0,1.0,0.0,",
            "patient00003/study1/view1_frontal.jpg,Unknown,41,Frontal,AP,,,,,",
        ],
        "valid": ["patient64541/study1/view1_frontal.jpg,Male,73,Frontal,AP,0.0,1.0,0.0,1.0,0.0"],
    }
    for part, lines in tables.items():
        text = "".join(f"CheXpert-v1.0-small/{part}/{line}\n" for line in lines)
        touch(tmp_path, f"{part}.csv", content=(CHEXPERT_HEADER + text).encode())
        touch(tmp_path, *(f"{part}/{line.split(',')[0]}" for line in lines))
    return tmp_path


def test_chexpert_follows_its_publisher(chexpert):
    images = listed("chexpert", chexpert).images
    assert rows(images, "patient", "exam", "view", "sex", "given_role", "excluded") == [
        ["patient00001", "patient00001/study1", "AP", "F", "train", None],
        ["patient00002", "patient00002/study2", "PA", "M", "train", None],
        ["patient00002", "patient00002/study2", "lateral", "M", "train", "lateral view"],
        ["patient00003", "patient00003/study1", "AP", None, "train", None],
        ["patient64541", "patient64541/study1", "AP", "M", "test", None],
    ]
    classes = [
        "No Finding",
        "Cardiomegaly",
        "Edema",
        "Effusion",
        "Support Devices",
        "COVID-19",
        "Mass",
    ]
    first, second, _, third, _ = labels(images, *classes)
    assert first == [1, 0, 0, 0, 1, 0, -1]
    assert second == [0, -1, 1, 0, 0, 0, -1]
    assert third == [0, 0, 0, 0, 0, 0, -1]


@pytest.mark.parametrize(
    ("setting", "cardiomegaly"),
    [
        ("uncertain=positive", [0, 1, 1, 0]),
        ("uncertain=negative", [0, 0, 0, 0]),
        ("blank=unknown", [0, -1, -1, -1]),
        ("rules_out=Cardiomegaly", [0, -1, -1, 0]),
    ],
)
def test_what_blank_and_uncertain_mean_can_be_changed(chexpert, setting, cardiomegaly):
    images = listed("chexpert", chexpert, f"sources.s.{setting}").images
    assert [label for (label,) in labels(images, "Cardiomegaly")[:4]] == cardiomegaly


def test_chexperts_validation_set_is_one_beside_its_test_set(chexpert):
    touch(chexpert, *(f"test/patient64741/study1/view1_{x}.jpg" for x in ("frontal", "lateral")))
    lines = [f"test/patient64741/study1/view1_{x}.jpg,1\n" for x in ("frontal", "lateral")]
    (chexpert / "test_labels.csv").write_text("Path,Cardiomegaly\n" + "".join(lines))
    images = listed("chexpert", chexpert).images
    assert rows(images, "given_role", "view")[:2] == [["test", "frontal"], ["test", "lateral"]]
    assert images["given_role"].iloc[-1] == "val"


def test_a_model_of_nihs_findings_is_evaluated_on_chexpert(plain_run, phantoms, store, tmp_path):
    write_phantoms(tmp_path / "new", patients=12, size=64, seed=5)
    lines = []
    for number, row in enumerate(read_rows(tmp_path / "new/labels.csv")):
        path = f"train/patient{number:05}/study1/view1_frontal.jpg"
        touch(tmp_path, path, content=(tmp_path / "new" / row["path"]).read_bytes())
        cells = [
            "1.0" * (x in row["labels"]) for x in ("No Finding", "Cardiomegaly", "-", "Effusion")
        ]
        lines.append(f"CheXpert-v1.0/{path},Male,50,Frontal,PA,{','.join(cells)},\n")
    (tmp_path / "train.csv").write_text(CHEXPERT_HEADER + "".join(lines))
    study = {
        "sources": {"chexpert": {"path": tmp_path}},
        "store": store,
        "report": {"images": False},
    }
    study["prepare"] = {"duplicates": "identical"}
    metrics = cxr_ray.evaluate(plain_run, study, tmp_path / "out").metrics
    assert (
        metrics.set_index(["class", "metric"])["classes"]["mean", "auroc"]
        == "Cardiomegaly|Effusion"
    )


def test_mimic_joins_its_three_tables(tmp_path):
    tables = {
        "metadata": "dicom_id,subject_id,study_id,ViewPosition,StudyDate,"
        "ViewCodeSequence_CodeMeaning\n"
        "a,10000032,50414267,PA,21800506,postero-anterior\nb,10000032,50414267,LL,21800506,\n"
        "c,11000001,5,,21810101,lateral\nd,11000001,5,,21810101,\ne,11000001,6,AP AXIAL,21810102,\n"
        "f,11000001,6,LAO,21810102,\ng,11000001,7,AP,21810103,\n",
        "chexpert": "subject_id,study_id,Cardiomegaly,No Finding,Pleural Effusion\n"
        "10000032,50414267,,1.0,\n11000001,5,-1.0,,1.0\n11000001,6,,,\n",
        "split": "dicom_id,study_id,subject_id,split\na,1,1,validate\nd,1,1,test\n",
    }
    for name, text in tables.items():
        touch(tmp_path, f"mimic-cxr-2.0.0-{name}.csv.gz", content=gzip.compress(text.encode()))
    touch(tmp_path, "files/p10/p10000032/s50414267/a.jpg", "files/p11/p11000001/s5/d.jpg")
    images = listed("mimic", tmp_path).images
    assert rows(images, "patient", "exam", "date", "given_role")[0] == [
        "10000032",
        "50414267",
        "2180-05-06",
        "val",
    ]
    reasons = [reason and reason.split()[0] for reason in images["excluded"]]
    assert reasons == [None, "lateral", "lateral", None, "a", "oblique", "no"]
    found = labels(images, "Cardiomegaly", "Effusion", "No Finding")
    assert (found[0], found[3], found[6]) == ([0, 0, 1], [-1, 1, 0], [-1, -1, -1])


def test_the_ready_job_takes_mimics_own_split(tmp_path):
    write_study(str(tmp_path / "mimic-official"))
    write_download(tmp_path / "data/mimic", images=500, exams=300, patients=100)
    study, images, *_ = checked(tmp_path / "mimic-official.yaml")
    assert len(study.classes) == 13 and study.run_count == 1 and len(images) == 500
    assert images.groupby("group")["given_role"].nunique().max() == 1


def test_padchest(tmp_path):
    cells = {
        "a": "PA,['normal']",
        "b": "AP_horizontal,\"['laminar atelectasis', ' pleural effusion', 'scoliosis']\"",
        "c": "PA,['unchanged']",
        "d": "PA,\"['unchanged', 'pulmonary mass']\"",
        "e": "L,['normal']",
        "f": "PA,\"['normal', 'infiltrates']\"",
        "g": "PA,['scoliosis']",
        "h": "PA,nan",
    }
    lines = [
        f'{x}.png,20140915,7,{10**38 + 1},1930.0,F,"two\nlines",{y}\n' for x, y in cells.items()
    ]
    header = "ImageID,StudyDate_DICOM,StudyID,PatientID,PatientBirth,PatientSex_DICOM,"
    header += "Report,Projection,Labels\n"
    (tmp_path / "PADCHEST_chest_x_ray_images_labels_160K_01.02.19.csv").write_text(
        header + "".join(lines)
    )
    touch(tmp_path, *(f"{number}/{name}.png" for number, name in enumerate(cells)))
    images = listed("padchest", tmp_path).images
    assert rows(images, "patient", "date", "age", "view")[1] == [
        str(10**38 + 1),
        "2014-09-15",
        84,
        "AP",
    ]
    assert list(images["excluded"].dropna()) == ["no label", "lateral view", "no label"]
    found = dict(
        zip(
            cells,
            labels(images, "No Finding", "Atelectasis", "Effusion", "Mass", "Infiltration"),
            strict=True,
        )
    )
    assert [found[name] for name in "abdfg"] == [
        [1, 0, 0, 0, 0],
        [0, 1, 1, 0, 0],
        [0, -1, -1, 1, -1],
        [0, 0, 0, 0, 1],
        [0, 0, 0, 0, 0],
    ]


def test_vindrs_readers_vote_in_both_of_its_forms(tmp_path):
    touch(tmp_path, "train/a.dicom", "train/b.dicom", "test/c.dicom")
    boxes = "a,R1,Cardiomegaly,1\na,R1,Nodule/Mass,2\na,R1,Nodule/Mass,3\na,R2,Cardiomegaly,1\n"
    boxes += "a,R3,No finding,\nb,R1,No finding,\nb,R2,No finding,\nb,R3,Nodule/Mass,4\n"
    (tmp_path / "train.csv").write_text("image_id,rad_id,class_name,x_min\n" + boxes)
    classes = ["Cardiomegaly", "Lung Lesion", "No Finding"]
    assert labels(listed("vindr", tmp_path).images, *classes) == [[1, 0, 0], [0, 0, 1]]

    header = "image_id,rad_id,Cardiomegaly,Nodule/Mass,No finding\n"
    votes = "a,R1,1,1,0\na,R2,1,0,0\na,R3,0,0,1\nb,R1,0,0,1\nb,R2,0,0,1\nb,R3,0,1,0\n"
    touch(tmp_path, "annotations/image_labels_train.csv", content=(header + votes).encode())
    test = header.replace("rad_id,", "") + "c,0,1,0\n"
    touch(tmp_path, "annotations/image_labels_test.csv", content=test.encode())
    images = listed("vindr", tmp_path).images
    assert labels(images, *classes) == [[1, 0, 0], [0, 0, 1], [0, 1, 0]]
    assert rows(images, "given_role", "patient", "excluded")[1:] == [
        ["train", None, None],
        ["test", None, None],
    ]


def test_siims_minus_one_is_no_pneumothorax_and_its_ids_are_no_patients(tmp_path):
    for name in ("1.2.3", "1.2.4"):
        data = dicom(PIXELS, PatientID=name, ViewPosition="AP")
        touch(tmp_path, f"dicom-images-train/x/{name}/{name}.dcm", content=data)
    text = f"ImageId, EncodedPixels\n1.2.3, -1\n1.2.4, 5 2 9 1\n1.2.4, {'70 2 ' * 50_000}\n"
    (tmp_path / "train-rle.csv").write_text(text)
    images = listed("siim", tmp_path).images
    assert rows(images, "patient", "view", "site", "excluded") == [[None, "AP", "nih", None]] * 2
    assert labels(images, "Pneumothorax", "No Finding") == [[0, -1], [1, 0]]


def test_covidx(tmp_path):
    touch(tmp_path, "train/a.png", "train/COVID(2).png", "test/c.jpeg")
    (tmp_path / "train_COVIDx9A.txt").write_text(
        "p1 a.png pneumonia rsna\nCOVID 2 COVID(2).png COVID-19 sirm\n"
    )
    (tmp_path / "test_COVIDx9A.txt").write_text("7 c.jpeg normal\n")
    images = listed("covidx", tmp_path).images
    assert rows(images, "patient", "hospital", "given_role", "excluded") == [
        ["COVID 2", "sirm", "train", None],
        ["p1", "rsna", "train", None],
        ["7", None, "test", None],
    ]
    assert labels(images, "COVID-19", "Pneumonia") == [[1, -1], [0, 1], [0, 0]]
    (tmp_path / "train_COVIDx9B.txt").write_text("p1 a.png negative rsna\n")
    with pytest.raises(InputError, match="several versions"):
        listed("covidx", tmp_path)
    assert labels(listed("covidx", tmp_path / "train_COVIDx9B.txt").images, "COVID-19") == [[0]]


@pytest.mark.parametrize("file", ["images/id_1/a.png", "Anonymized_DICOMs/id_1/a.dcm"])
def test_brax_with_either_kind_of_file(tmp_path, file):
    touch(tmp_path, file)
    (tmp_path / "master_spreadsheet_update.csv").write_text(
        "DicomPath,PngPath,PatientID,PatientSex,PatientAge,AccessionNumber,StudyDate,No Finding,"
        "Cardiomegaly,Edema,ViewPosition\n"
        "Anonymized_DICOMs/id_1/a.dcm,images/id_1/a.png,id_1,M,85 or more,9,20110101,0,1.0,,PA\n"
    )
    images = listed("brax", tmp_path).images
    assert rows(images, "path", "age", "exam", "excluded") == [
        [str(tmp_path / file), 85, "9", None]
    ]
    assert labels(images, "Cardiomegaly", "Edema") == [[1, 0]]


def test_radiologists_labels_for_nih_replace_the_mined_ones(tmp_path):
    touch(tmp_path, "nih/images_001/images/a.png", "nih/images_002/images/b.png")
    tables = {
        "four.csv": "Image Index,Finding Labels,Patient ID,Pneumothorax,Nodule or mass,Set Id\n"
        "a.png,Pneumothorax|Hernia,1,NO,NO,val\nb.png,No Finding,2,YES,NO,test\n",
        "all.csv": "Image ID,Patient ID,Abnormal,Pleural Thickening,Pneumothorax\n"
        "a.png,1,NO,NO,NO\nb.png,2,YES,YES,NO\n",
    }
    found = {}
    for name, text in tables.items():
        touch(tmp_path, f"google/{name}", content=text.encode())
        found[name] = listed(
            "nih", tmp_path / "google" / name, f"sources.s.images={tmp_path}/nih"
        ).images
    assert labels(found["four.csv"], "Pneumothorax", "Lung Lesion", "Hernia", "No Finding") == [
        [0, 0, -1, -1],
        [1, 0, -1, 0],
    ]
    assert rows(found["four.csv"], "given_role", "excluded") == [["val", None], ["test", None]]
    assert labels(found["all.csv"], "Pleural_Thickening", "No Finding") == [[0, 1], [1, 0]]
