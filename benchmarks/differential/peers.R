# Fits each case named on the command line, and writes <case>.peer.json beside its data.

fit_mirt <- function(data, options) {
  fit_on_grid <- function(...) {
    mirt::mirt(data, 1, options$itemtype, verbose = FALSE, ...)
  }
  fit <- fit_on_grid(quadpts = 61, TOL = 1e-5, technical = list(NCYCLES = 1000))
  # The log-likelihood at those estimates, on a grid whose error is negligible.
  accurate <- fit_on_grid(
    pars = mirt::mod2values(fit), quadpts = 601, TOL = NaN, technical = list(theta_lim = c(-12, 12))
  )
  list(
    log_likelihood = mirt::extract.mirt(accurate, "logLik"),
    parameter_count = mirt::extract.mirt(fit, "nest"),
    status = if (mirt::extract.mirt(fit, "converged")) "converged" else "not converged"
  )
}

get_log_likelihood <- function(fit) fit@loglik$loglik

# One block's syntax, with its free covariance matrix written as L L'. The columns of L are the
# loadings of uncorrelated phantom factors of variance 1, so every solution is admissible.
# The patterns of covariances in these cases have no fill-in, so L has the pattern of the matrix.
write_cholesky_block <- function(rows) {
  is_covariance <- rows$op == "~~" & rows$free > 0
  covariances <- rows[is_covariance, ]
  variables <- covariances$lhs[covariances$lhs == covariances$rhs]
  first <- match(covariances$lhs, variables)
  second <- match(covariances$rhs, variables)
  entries <- cbind(pmax(first, second), pmin(first, second))
  sigma <- diag(length(variables))
  sigma[entries] <- covariances$est
  sigma[entries[, 2:1]] <- covariances$est
  diag(sigma) <- pmax(diag(sigma), 0.02 * abs(diag(sigma)), 1e-4)
  while (min(eigen(cov2cor(sigma), only.values = TRUE)$values) < 0.01) {
    sigma <- 0.95 * sigma + 0.05 * diag(diag(sigma))
  }
  phantoms <- paste0("phantom", rows$block[1], "_", variables)
  loadings <- transform(
    covariances,
    lhs = phantoms[entries[, 2]], op = "=~", rhs = variables[entries[, 1]],
    est = t(chol(sigma))[entries]
  )
  rows <- rbind(rows[!is_covariance, ], loadings)
  target <- ifelse(rows$op == "~1", "1", rows$rhs)
  label <- ifelse(rows$label == "", "", paste0(" + ", gsub(".", "", rows$label, fixed = TRUE), "*", target))
  term <- ifelse(
    rows$free > 0,
    sprintf("start(%.8f)*%s%s", rows$est, target, label),
    sprintf("%.8f*%s", rows$est, target)
  )
  c(
    paste(rows$lhs, sub("~1", "~", rows$op), term),
    paste0(variables, " ~~ 0*", variables),
    paste0(phantoms, " ~~ 1*", phantoms)
  )
}

# The same model over positive semidefinite matrices, started from the estimates in `fit`.
fit_admissible <- function(fit, options) {
  table <- lavaan::parTable(fit)
  table <- table[table$op %in% c("=~", "~", "~~", "~1") & !(table$exo == 1 & table$op != "~"), ]
  blocks <- lapply(split(table, table$block), write_cholesky_block)
  if (length(blocks) > 1) {
    header <- if (is.null(options$cluster)) "group:" else "level:"
    blocks <- Map(c, paste(header, seq_along(blocks)), blocks)
  }
  options$model <- paste(unlist(blocks), collapse = "\n")
  options$group.equal <- NULL
  options$check.start <- FALSE
  do.call(lavaan::lavaan, options)
}

fit_lavaan <- function(data, options) {
  options <- c(options, list(
    data = data, meanstructure = TRUE, missing = if (anyNA(data)) "ml" else "listwise",
    se = "none", test = "none", baseline = FALSE, h1 = FALSE,
    optim.attempts = 1, check.gradient = FALSE, control = list(iter.max = 1000)
  ))
  fit <- do.call("sem", options, envir = asNamespace("lavaan"))
  table <- lavaan::parTable(fit)
  parameter_count <- max(table$free) - sum(table$op == "==")
  status <- "converged"
  if (!lavaan::lavInspect(fit, "post.check")) status <- "inadmissible"
  if (!lavaan::lavInspect(fit, "converged")) status <- "not converged"
  log_likelihood <- get_log_likelihood(fit)
  if (status != "converged") {
    # Unit variances cannot be written as L L', and markers give an equivalent model.
    if (isTRUE(options$std.lv)) {
      options$std.lv <- FALSE
      fit <- do.call("sem", options, envir = asNamespace("lavaan"))
    }
    initial <- do.call("sem", c(options, do.fit = FALSE), envir = asNamespace("lavaan"))
    refit <- function(start) {
      tryCatch(get_log_likelihood(fit_admissible(start, options)), error = function(error) NA)
    }
    log_likelihood <- if (status == "inadmissible") refit(fit) else NA
    if (is.na(log_likelihood)) log_likelihood <- refit(initial)
  }
  list(log_likelihood = log_likelihood, parameter_count = parameter_count, status = status)
}

for (stem in commandArgs(trailingOnly = TRUE)) {
  options <- jsonlite::fromJSON(paste0(stem, ".options.json"))
  data <- read.csv(paste0(stem, ".csv"))
  fit_peer <- if (is.null(options$itemtype)) fit_lavaan else fit_mirt
  result <- suppressMessages(suppressWarnings(fit_peer(data, options)))
  jsonlite::write_json(result, paste0(stem, ".peer.json"), auto_unbox = TRUE, digits = NA, na = "null")
}
