"""Fit a 2PL to section 7 of the LSAT, print the results, and save the item curves as demo.png."""

import matplotlib

import psychobayes as pb

matplotlib.use("Agg")  # the figure goes to a file, so no display is needed

data = pb.datasets.load("lsat7")
print(data.attrs["description"], f"From {data.attrs['credit']}.", sep="\n", end="\n\n")

model = pb.Model(data, pb.IRT("ability", data.columns, family="2pl"))
print(model, end="\n\n", flush=True)

fit = model.fit(seed=1)
print(f"\n{fit}")

persons = data.join(fit.scores()).join(fit.plausible_values(3, seed=1))
tables = {
    "Convergence": fit.diagnostics(),
    "Items": fit.summary(["discrimination", "difficulty"]),
    "Scores and plausible values of eight persons": persons.iloc[::125],
}
for title, table in tables.items():
    print(f"\n{title}\n{table.round(3).to_string()}")

fit.plot.curves().savefig("demo.png", dpi=150)
print("\nSaved the item curves as demo.png")
