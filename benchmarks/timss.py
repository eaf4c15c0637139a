"""TIMSS 2011 from booklets to population means: three content domains, schools and weights.

Takes a folder with data/timss2011_aut.csv and data/timss2011_aut_items.csv.
"""

import sys
import time

import pandas as pd

import psychobayes as pb

if __name__ == "__main__":
    frame = pd.read_csv(f"{sys.argv[1]}/data/timss2011_aut.csv")
    items = pd.read_csv(f"{sys.argv[1]}/data/timss2011_aut_items.csv", index_col="item")
    domains = {"number": "CONT_N", "geometry": "CONT_G", "data": "CONT_D"}
    model = pb.Model(
        pb.Responses(frame, person="IDSTUD", weights="TOTWGT"),
        *(pb.IRT(name, items.index[items[own] == 1]) for name, own in domains.items()),
        pb.Regression("number + geometry + data ~ female + (1 | IDSCHOOL)"),
    )
    began, fit = time.perf_counter(), model.fit(seed=1)
    print(fit, f"{time.perf_counter() - began:.0f} s", fit.diagnostics(), sep="\n")
    print(fit.summary(["coefficient", "correlation"]), fit.intraclass(), sep="\n")
    values = fit.plausible_values(10, seed=1, scale=(500, 100))
    design = {"zone": "JKCZONE", "half": "JKCREP", "method": "half-jackknife", "person": "IDSTUD"}
    survey = pb.Survey(frame, "TOTWGT", **design)
    print(pb.pool(values, "mean", survey, by="female"))
