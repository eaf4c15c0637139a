# Writes tests/support/references/peer_tables.json: survey's SEs, coda's PSRF and lavaan's modification indices.
# Run from the project root: Rscript benchmarks/peer_tables.R
suppressMessages({library(survey); library(coda); library(lavaan); library(jsonlite)})
set.seed(1)

# 7 zones of 2 schools of 4 pupils. The region "a" is 2 zones and one more school.
school <- rep(0:13, each = 4)
frame <- data.frame(school = school, zone = school %/% 2, half = school %% 2)
frame$region <- ifelse(school < 5, "a", "b")
frame$w <- round(runif(56, 1, 6), 2)
frame$x <- round(rnorm(56), 2)
frame$y <- round(500 + 30 * frame$x + rnorm(14, 0, 40)[school + 1] + rnorm(56, 0, 60), 1)
paired <- svydesign(~school, strata = ~zone, weights = ~w, data = frame)
doubled <- sapply(0:6, function(zone) frame$w * ifelse(frame$zone == zone, 2 * frame$half, 1))
designs <- list(
  jk1 = as.svrepdesign(svydesign(~school, weights = ~w, data = frame), "JK1", mse = TRUE),
  jk2 = suppressWarnings(
    svrepdesign(data = frame, weights = ~w, repweights = doubled, type = "JK2", mse = TRUE)
  ),
  jackknife = as.svrepdesign(paired, "JKn", mse = TRUE),
  brr = as.svrepdesign(paired, "BRR", mse = TRUE),
  fay = as.svrepdesign(paired, "Fay", fay.rho = 0.3, mse = TRUE)
)
surveys <- lapply(designs, function(design) list(
  ratios = unname(as.matrix(weights(design, "analysis")) / frame$w)[!duplicated(school), ],
  mean_se = unname(SE(svymean(~y, design))),
  domain_se = unname(SE(svyby(~y, ~region, design, svymean))),
  regression_se = unname(SE(svyglm(y ~ x, design))),
  domain_df = sapply(c("a", "b"), function(x) degf(design[frame$region == x, ]), USE.NAMES = FALSE)
))

# Chains x draws x parameters: mixed; apart in location; apart in scale; far from 0.
draws <- array(round(rnorm(3 * 12 * 4), 3), c(3, 12, 4))
draws[1, , 2] <- draws[1, , 2] + 3
draws[2, , 3] <- draws[2, , 3] * 5
draws[, , 4] <- draws[, , 4] + 100 + 0:2
psrf <- lapply(2:3, function(count) {
  chains <- mcmc.list(lapply(seq_len(count), function(chain) mcmc(draws[chain, , ])))
  unname(gelman.diag(chains, autoburnin = FALSE, multivariate = FALSE)$psrf[, 1])
})

models <- list(
  cfa = "v =~ x1 + x2 + x3; t =~ x4 + x5 + x6; s =~ x7 + x8 + x9",
  structural = "v =~ x1 + x2 + x3; t =~ x4 + x5 + x6; s =~ x7 + x8 + x9
    t ~ v; s ~ v; t ~~ 0*s",
  fixed = "v =~ x1 + 0.7*x2 + x3; t =~ x4 + x5 + 1*x6; v ~~ 0.3*t; x2 ~ 6.2*1; x3 ~ 2.2*1"
)
modifications <- lapply(models, function(model) {
  fit <- sem(model, HolzingerSwineford1939, meanstructure = TRUE)
  table <- modindices(fit, na.remove = TRUE)
  list(syntax = model, table = as.list(table[c("lhs", "op", "rhs", "mi", "epc", "sepc.all")]))
})

versions <- sapply(c("survey", "coda", "lavaan"), function(x) paste(x, packageVersion(x)))
write_json(
  list(
    origin = paste("benchmarks/peer_tables.R, with", paste(versions, collapse = ", ")),
    frame = as.list(frame), surveys = surveys, draws = draws, psrf = psrf,
    modifications = modifications
  ),
  "tests/support/references/peer_tables.json", auto_unbox = TRUE, digits = I(9)
)
