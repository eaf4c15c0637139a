# Some chains of JAGS. Writes their CPU seconds and each variable's draws, as doubles.
arguments <- commandArgs(trailingOnly = TRUE)
setwd(arguments[1])
settings <- as.numeric(arguments[3:6])
suppressMessages(library(rjags))
source("inputs.R")

starts <- lapply(100 * settings[3] + 1:settings[4], function(seed) {
  c(starts, .RNG.name = "base::Mersenne-Twister", .RNG.seed = seed)
})
model <- jags.model("model.bug", data, starts, settings[4], n.adapt = 0, quiet = TRUE)
spent <- system.time({
  update(model, settings[1], progress.bar = "none")
  adapt(model, 0, end.adaptation = TRUE)
  draws <- jags.samples(model, arguments[-(1:6)], settings[2], progress.bar = "none")
})
draws$cpu <- spent[["user.self"]] + spent[["sys.self"]]
for (name in names(draws)) writeBin(as.vector(draws[[name]]), paste0(name, arguments[2], ".bin"))
