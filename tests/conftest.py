import matplotlib
import pytest

import psychobayes as pb

matplotlib.use("Agg")


@pytest.fixture(scope="session")
def lsat7():
    return pb.datasets.load("lsat7")


@pytest.fixture(scope="session")
def science():
    return pb.datasets.load("science")


@pytest.fixture(scope="session")
def lsat7_model(lsat7):
    return pb.Model(lsat7, pb.IRT("ability", lsat7.columns))


@pytest.fixture(scope="session")
def lsat7_fit(lsat7_model):
    return lsat7_model.fit(seed=1, cores=1, progress=False)


@pytest.fixture(scope="session")
def hs_model():
    text = "visual =~ x1 + x2 + x3; textual =~ x4 + x5 + x6; speed =~ x7 + x8 + x9"
    return pb.Model(pb.datasets.load("holzinger_swineford"), pb.Syntax(text))


@pytest.fixture(scope="session")
def hs_fit(hs_model):
    return hs_model.fit(seed=1, cores=1, progress=False)
