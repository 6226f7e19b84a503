"""The authors and the terms of use of the public datasets."""

from typing import NamedTuple


class Credit(NamedTuple):
    dataset: str
    authors: str
    terms: str


SIPAKMED = Credit(
    "SIPaKMeD", "Plissiti and others, University of Ioannina", "Experimental use, with citation"
)
CREDITS = {
    "isbi": Credit(
        "ISBI 2014 and 2015",
        "Lu, Carneiro, Bradley and the Overlapping Cervical Cytology Image Segmentation Challenges",
        "Public challenge data; no licence is stated",
    ),
    "herlev": Credit(
        "Herlev", "Jantzen, Norup, Dounias and Bjerregaard; Herlev University Hospital", "Cite the source"
    ),
    "bttfa": Credit(
        "BTTFA", "Mendeley Data, doi:10.17632/jks43dkjj7.1; outlined by a pathologist", "CC BY 4.0"
    ),
    "sipakmed": SIPAKMED,
    "dyskeratotic": SIPAKMED,
    "cric": Credit("CRIC", "Rezende and others, Center for Recognition and Inspection of Cells", "CC BY 4.0"),
    "cervix93": Credit(
        "Cervix93",
        "Phoulady and Mouton, arXiv:1811.09651",
        "Published for benchmarking; no licence is stated",
    ),
    "leukocytes": Credit("Leukocytes", "Zheng, Wang, Wang and Liu (Micron, 2018)", "GPL-3.0"),
}
"""Keyed by the prefix of a data directory's name, in lower case."""


def find_credit(directory_name: str) -> Credit:
    matches = (credit for prefix, credit in CREDITS.items() if directory_name.lower().startswith(prefix))
    return next(matches, Credit(directory_name, "Supplied by the publisher", "Ask the publisher"))


def collect_credits(directory_names: list[str]) -> list[Credit]:
    """Return each distinct credit once, in order of first use."""
    return list(dict.fromkeys(map(find_credit, directory_names)))
