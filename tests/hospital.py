"""A made-up hospital export: DICOM files as a PACS writes them, and a spreadsheet of reports."""

import cv2
import numpy as np
import pandas as pd
from conftest import dicom, touch

from cxr_ray.demo.phantoms import Anatomy, draw_chest


def draw_lateral(rng, size=96):
    """One lung field, with the spine behind it and the heart in front."""
    image = np.full((size, size), 20, np.uint8)

    def ellipse(x, y, width, height, level):
        x, y, width, height = (size * (v + rng.uniform(-0.02, 0.02)) for v in (x, y, width, height))
        cv2.ellipse(image, (int(x), int(y)), (int(width), int(height)), 0, 0, 360, level, -1)

    ellipse(0.5, 0.6, 0.42, 0.7, 170)
    ellipse(0.5, 0.5, 0.33, 0.36, 70)
    ellipse(0.74, 0.5, 0.05, 0.5, 130)
    ellipse(0.33, 0.68, 0.15, 0.15, 160)
    ellipse(0.5, 1.0, 0.4, 0.2, 200)
    noisy = cv2.GaussianBlur(image, (0, 0), size / 60) + rng.normal(0, 3, image.shape)
    return noisy.clip(0, 255).astype(np.uint8)[:, :: rng.choice([-1, 1])]


def write_export(folder, patients=40):
    """Each exam has a frontal film and one other object. Returns the number of exams."""
    rng = np.random.default_rng(0)
    rows = []
    for patient in range(patients):
        anatomy = Anatomy.random(rng)
        for visit in range(1 + patient % 2):
            accession = 7000 + len(rows)
            findings = [name for name in ("Cardiomegaly", "Effusion") if rng.random() < 0.4]
            film = draw_chest(anatomy, findings, rng, 96).astype(np.uint16) * 16
            lateral = draw_lateral(rng).astype(np.uint16) * 16
            exam = {"PatientID": f"{patient + 1:07}", "AccessionNumber": f"{accession:08}"}
            exam |= {"Manufacturer": "Acme" if patient % 3 else "Bolt"}
            others = [
                dicom(lateral, PatientOrientation=["A", "F"], **exam),
                dicom(lateral, **exam),
                dicom(film // 3, PresentationIntentType="FOR PROCESSING", **exam),
                dicom(lateral, ImageType=["DERIVED", "SECONDARY", "SCREEN SAVE"], **exam),
            ]
            frontal = dicom(4095 - film, "MONOCHROME1", ViewPosition="PA" * (patient % 2), **exam)
            touch(folder, f"DICOM/ST{accession}/SE1/IM1", content=frontal)
            touch(folder, f"DICOM/ST{accession}/SE2/IM1", content=others[len(rows) % 4])
            rows.append(
                {
                    "MRN": patient + 1,
                    "Accession No": accession,
                    "Exam Date": f"{13 + visit}/0{1 + patient % 9}/2021",
                    "Ward": ["ICU", "Médecine", "Chirurgie"][patient % 3],
                    "Portable": patient % 4 // 3,
                    "Cardiomegaly": "1" * ("Cardiomegaly" in findings),
                    "Pleural effusion": "1" * ("Effusion" in findings),
                    "Findings": f"The film of day {len(rows)} is as described.",
                }
            )
    touch(folder, "DICOMDIR", "README.TXT", "DICOM/ST7000/SE1/IM1:Zone.Identifier")
    text = "Radiology export;;\n\n" + pd.DataFrame(rows).to_csv(sep=";", index=False)
    touch(folder, "reports.csv", content=text.encode("cp1252"))
    return len(rows)
