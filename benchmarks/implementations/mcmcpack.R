# One chain of MCMCirt1d. Writes its CPU seconds and then its draws, as doubles.
arguments <- commandArgs(trailingOnly = TRUE)
settings <- as.numeric(arguments[-(1:2)])
names(settings) <- c("warmup", "draws", "seed", "intercept_sd", "slope_sd")
suppressMessages(library(MCMCpack))

y <- as.matrix(read.csv(arguments[1], header = FALSE))
spent <- system.time(
  draws <- MCMCirt1d(
    y,
    burnin = settings[["warmup"]], mcmc = settings[["draws"]], seed = settings[["seed"]],
    theta.start = as.vector(scale(rowSums(y))), alpha.start = 0, beta.start = 1,
    AB0 = diag(1 / settings[c("intercept_sd", "slope_sd")]^2),
    store.item = TRUE, store.ability = FALSE, drop.constant.items = FALSE
  )
)
writeBin(c(spent[["user.self"]] + spent[["sys.self"]], t(as.matrix(draws))), arguments[2])
