"""A PACS export with a clinician's spreadsheet beside it, as both really come."""

import numpy as np
import pandas as pd
import pytest
import xlsxwriter
from conftest import checked, dicom, touch

from cxr_ray import InputError
from cxr_ray.catalog.dates import parse_dates
from cxr_ray.catalog.score_table import read_scores
from cxr_ray.report.methods import describe_label_rules
from cxr_ray.stages.catalog import catalog_study
from cxr_ray.starting.command import write_study
from cxr_ray.storage.tables import require_replaceable_csv
from cxr_ray.study.study_file import load_study

PATIENTS = 30
EXAMS = pd.DataFrame(
    {
        "MRN": [f"{400_000 + n % PATIENTS}" for n in range(36)],
        "Accession": [f"RXH{2_210_000 + n}" for n in range(36)],
        "Effusion": ["Yes" if n % 4 < 2 else "No" for n in range(36)],
    }
)
DAYS = ["2022-03-01"] * PATIENTS + ["2022-04-01"] * 6  # Six patients come back.


@pytest.fixture
def export(tmp_path):
    for (patient, exam, _), day in zip(EXAMS.to_numpy(), DAYS, strict=True):
        tags = {"PatientID": patient, "AccessionNumber": exam, "StudyDate": day.replace("-", "")}
        tags |= {"PatientAge": "060Y", "Manufacturer": "Maker", "InstitutionName": "Trust"}
        film = dicom(np.eye(8, dtype="u1"), ViewPosition="PA", **tags)
        touch(tmp_path, f"pacs/PAT{patient}/{exam}/IM1", content=film)
    return tmp_path


def catalog(export, table, **settings):
    table.to_csv(export / "labels.csv", index=False)
    source = {"kind": "dicom", "path": export / "pacs", "label_table": export / "labels.csv"}
    return catalog_study(load_study({"sources": {"ward": source | settings}}))


def effusions(found):
    images = found.images.sort_values("exam")
    return ["Yes" if "Effusion" in labels.positive else "No" for labels in images["labels"]]


def test_the_spreadsheet_overrules_the_headers_which_fill_its_gaps(export):
    given = {"Date": "2015-06-07", "Age": "33", "Scanner": "Room 1", "Site": "North"}
    table = EXAMS.assign(**given)
    table.loc[0, list(given)] = ""
    images = catalog(export, table).images.sort_values("exam")
    first, second = images[["date", "age", "scanner", "hospital"]].to_numpy()[:2].tolist()
    assert first == ["2022-03-01", 60, "Maker", "Trust"]
    assert second == ["2015-06-07", 33, "Room 1", "North"]


def test_a_row_about_one_visit_does_not_label_the_later_ones(export):
    first_visits = EXAMS[["MRN", "Effusion"]].assign(**{"Film date": DAYS})[:PATIENTS]
    with pytest.raises(InputError, match="If 'Film date' is the day of the image"):
        catalog(export, first_visits)
    for heading, used in (("Film date", PATIENTS), ("", len(EXAMS))):
        images = catalog(export, first_visits, columns={"date": heading}).images
        assert images["excluded"].isna().sum() == used


def test_accession_numbers_are_recognised_under_any_heading(export):
    found = catalog(export, EXAMS.rename(columns={"Accession": "RIS ref"}))
    assert effusions(found) == list(EXAMS["Effusion"])


@pytest.mark.parametrize("heading", ["Effusion?", "Pleural effusion (Y/N)", "Effusion? [1/0]"])
def test_a_heading_may_be_a_question(export, heading):
    found = catalog(export, EXAMS.rename(columns={"Effusion": heading}))
    assert effusions(found) == list(EXAMS["Effusion"])


def test_a_total_is_no_row_and_rows_without_an_image_are_named(export):
    more = pd.DataFrame([["1", "RXH1", "No"], ["Total", "", "18"]], columns=EXAMS.columns)
    notes = " ".join(catalog(export, pd.concat([EXAMS, more])).notes)
    assert "row 39 is a total" in notes
    assert "1 of its rows have no image. The first of those rows: 38." in notes


def test_an_empty_column_of_exams_is_named(export):
    with pytest.raises(InputError, match="no row gives the exam"):
        catalog(export, EXAMS.assign(Accession=""))


def test_all_the_odd_cells_of_a_column_are_named_at_once(export):
    table = EXAMS.copy()
    table.loc[:2, "Effusion"] = ["Yes (small)", "equivocal", "Yes - L"]
    with pytest.raises(InputError, match=r"row 2: .*'Yes \(small\)'.* for 'Yes - L' in row 4$"):
        catalog(export, table)


def test_dates_typed_as_text_are_read_among_excels_own():
    dates, doubt = parse_dates(
        pd.Series(["2021-01-0" + x for x in "123"] + ["20/07/2022", "03/10/2023"])
    )
    assert (list(dates[2:]), doubt) == (["2021-01-03", "2022-07-20", "2023-10-03"], None)
    dates, doubt = parse_dates(pd.Series(["2021-01-03", "03/10/2023"]))
    assert list(dates) == ["2021-01-03", None] and "1 in all" in doubt


def test_a_value_takes_its_most_frequent_spelling(export):
    table = EXAMS.assign(Ward=["icu"] + ["ICU"] * (len(EXAMS) - 1))
    assert set(catalog(export, table, attributes=["Ward"]).images["attribute:Ward"]) == {"ICU"}


def test_the_methods_say_how_blank_and_uncertain_labels_counted(export):
    assert not describe_label_rules(catalog(export, EXAMS).study)
    study = catalog(export, EXAMS, blank="negative", uncertain="positive").study
    blank, uncertain = describe_label_rules(study)
    assert "blank label counted as negative" in blank and "counted as positive" in uncertain


def test_init_takes_the_folder_and_a_workbook_with_notes_but_never_the_folder_alone(
    export, monkeypatch
):
    monkeypatch.chdir(export)
    with pytest.raises(InputError, match="hold one patient each"):
        write_study("pacs")
    with xlsxwriter.Workbook("audit.xlsx") as book:
        book.add_worksheet("Notes").write(0, 0, "A blank cell means that it was not mentioned.")
        sheet = book.add_worksheet("Data")
        table = EXAMS.assign(Comments=["d/w Dr Patel", "ok"] * 18)
        for number, row in enumerate([table.columns, *table.to_numpy()]):
            sheet.write_row(number, 0, row)
    write_study("pacs", "audit.xlsx")
    assert "Comments" not in (export / "audit.yaml").read_text()
    found = checked(export / "audit.yaml")
    assert found.study.sources["audit"].path == str(export / "pacs")
    assert effusions(found) == list(EXAMS["Effusion"])


def test_a_vendors_scores_are_joined_by_accession(export):
    found = catalog(export, EXAMS)
    scores = {
        "Accession No.": ["rxh2210003", "RXH2210001", "RXH9"],
        "Pleural effusion score": [3, 1, 9],
    }
    pd.DataFrame(scores).to_csv(export / "vendor.csv", index=False)
    table = read_scores(export / "vendor.csv", found.study, found.images, None)
    exams = found.images.set_index("path")["exam"]
    assert table.scores["Effusion"].rename(exams).to_dict() == {"RXH2210001": 1, "RXH2210003": 3}
    assert table.unmatched_rows == 1


def test_an_accession_of_two_patients_gets_no_score(export):
    study, images, *_ = catalog(export, EXAMS)
    (export / "vendor.csv").write_text("image id,accession,Effusion\nown-1,RXH2210001,0.9\n")
    assert len(read_scores(export / "vendor.csv", study, images, None).scores) == 1
    with pytest.raises(InputError, match="several of the study's patients have an exam"):
        read_scores(export / "vendor.csv", study, images.assign(exam="RXH2210001"), None)


def test_a_table_is_not_written_under_the_name_of_a_workbook(tmp_path):
    with pytest.raises(InputError, match=r"end its name in \.csv"):
        require_replaceable_csv(str(tmp_path / "scores.xlsx"), ["error"])
