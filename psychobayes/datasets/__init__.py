"""Published data sets, each with its credit."""

from importlib import resources

import pandas as pd

from psychobayes.errors import DataError, suggestion

__all__ = ["catalog", "load"]

_CATALOG = {
    "lsat7": (
        "Law School Admission Test, section 7: 1,000 persons, 5 items scored 0/1.",
        "Bock & Lieberman (1970), Psychometrika 35, 179-197",
        "R package mirt, LSAT7 (GPL >= 3)",
    ),
    "sat12": (
        "A grade 12 science test: 600 pupils chose one of the options 1-5 in 32 items, or none.",
        "Wood, Wilson, Gibbons, Schilling, Muraki & Bock (2003), TESTFACT 4 manual",
        "R package mirt, SAT12 (GPL >= 3)",
    ),
    "sat12_key": (
        "The published key of sat12, indexed by item. That of item32 is probably wrong.",
        "Wood, Wilson, Gibbons, Schilling, Muraki & Bock (2003), TESTFACT 4 manual",
        "R package mirt, SAT12 (GPL >= 3)",
    ),
    "pisa": (
        "Mathematics in Austria: 565 pupils, 11 items scored 0/1, school and background.",
        "OECD, Programme for International Student Assessment (2009)",
        "R package sirt, data.pisaMath (GPL >= 2)",
    ),
    "science": (
        "Attitudes to science and technology: 392 persons, 4 items coded 1-4.",
        "Karlheinz & Melich (1992), Euro-Barometer 38.1, by way of the R package ltm",
        "R package mirt, Science (GPL >= 3)",
    ),
    "verbagg": (
        "Verbal aggression, one row a response: 316 persons, 24 items; resp is 0-2, r2 is 0/1.",
        "De Boeck & Wilson (2004), Explanatory Item Response Models, Springer",
        "R package lme4, VerbAgg (GPL >= 2)",
    ),
    "holzinger_swineford": (
        "Nine ability tests (x1-x9) taken by 301 pupils of two schools.",
        "Holzinger & Swineford (1939), Supplementary Educational Monograph 48, Chicago",
        "R package lavaan, HolzingerSwineford1939 (GPL >= 2)",
    ),
    "political_democracy": (
        "Industrialisation (1960) and democracy (1960, 1965) in 75 countries.",
        "Bollen (1989), Structural Equations with Latent Variables, Wiley; part of ICPSR 2532",
        "R package lavaan, PoliticalDemocracy (GPL >= 2)",
    ),
    "bfi": (
        "25 personality items coded 1-6, not reverse-scored: 2,800 persons, some cells missing.",
        "Revelle, Wilt & Rosenthal (2010), SAPA project; items from Goldberg (1999), IPIP",
        "R package psych, bfi (GPL >= 2)",
    ),
    "carcinoma": (
        "Seven pathologists rate 118 slides for carcinoma: 1 no, 2 yes.",
        "Agresti (2002), Categorical Data Analysis, 2nd ed., Table 13.1",
        "R package poLCA, carcinoma (GPL >= 2)",
    ),
    "cheating": (
        "Four questions on cheating (1 no, 2 yes) and a GPA band, for 319 students.",
        "Dayton (1998), Latent Class Scaling Analysis, Sage",
        "R package poLCA, cheating (GPL >= 2)",
    ),
    "fraction": (
        "Fraction subtraction: 536 pupils, 20 items scored 0/1.",
        "K. Tatsuoka (1984), NIE-G-81-0002; C. Tatsuoka (2002), Applied Statistics 51, 337-350",
        "R package CDM, fraction.subtraction.data (GPL >= 2)",
    ),
    "fraction_q": (
        "The Q-matrix of the fraction data: 20 items, 8 attributes, indexed by item.",
        "de la Torre & Douglas (2004), Psychometrika 69, 333-353; DeCarlo (2011), APM 35, 8-26",
        "R package CDM, fraction.subtraction.qmatrix (GPL >= 2)",
    ),
}


def catalog() -> pd.DataFrame:
    """One row a data set: what it holds, whom to credit, and where this copy came from."""
    columns = ["description", "credit", "origin"]
    return pd.DataFrame(list(_CATALOG.values()), index=list(_CATALOG), columns=columns)


def load(name: str) -> pd.DataFrame:
    """A data set of the `catalog`, with its credit and origin in ``frame.attrs``.

    >>> load("lsat7").shape
    (1000, 5)
    """
    if name not in _CATALOG:
        raise DataError(f"There is no data set {name!r}. {suggestion(name, _CATALOG)}")
    with resources.files(__name__).joinpath(f"{name}.csv").open("rb") as file:
        frame = pd.read_csv(file, index_col="item" if name in ("fraction_q", "sat12_key") else None)
    frame.attrs = catalog().loc[name].to_dict()
    return frame
