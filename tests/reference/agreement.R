# Pooled coefficients from smcfcs and jomo on three real tables. Run from the repository's root:
#   Rscript tests/reference/agreement.R
# It also needs carData. tests/reference_analyses.py builds the same tables and models.
suppressPackageStartupMessages({
  library(survival)
  library(smcfcs)
  library(jomo)
})
set.seed(1)

quietly <- function(run) {
  capture.output(result <- suppressMessages(suppressWarnings(run)))
  result
}

# Tables from one chain are correlated, so the Monte Carlo error comes from the chains' means.
pooled <- function(peer, tables, fit, chain = seq_along(tables)) {
  fits <- lapply(tables, function(table) suppressWarnings(fit(table)))
  names <- names(coef(fits[[1]]))
  estimates <- sapply(fits, coef)
  within <- rowMeans(sapply(fits, function(f) diag(vcov(f))[names]))
  between <- apply(estimates, 1, var)
  m <- length(fits)
  chain_means <- rowsum(t(estimates), chain) / tabulate(chain)
  list(
    peer = peer,
    version = as.character(packageVersion(sub("\\..*", "", peer))),
    imputations = m,
    term = names,
    estimate = unname(rowMeans(estimates)),
    std_error = unname(sqrt(within + (1 + 1 / m) * between)),
    mc_error = unname(apply(chain_means, 2, sd) / sqrt(nrow(chain_means)))
  )
}

by_smcfcs <- function(table, type, formula, m, fit) {
  methods <- ifelse(sapply(table, is.factor), "logreg", "norm")
  methods[colSums(is.na(table)) == 0] <- ""
  run <- quietly(smcfcs(table, type, formula, methods, m = m, numit = 10, rjlimit = 5000))
  pooled("smcfcs", run$impDatasets, function(table) fit(as.formula(formula), table))
}

logistic <- function(formula, table) glm(formula, binomial, table)

titanic <- with(carData::TitanicSurvival, data.frame(
  y = as.integer(survived == "yes"), age, sex, passengerClass
))
pima <- with(MASS::Pima.tr2, data.frame(y = as.integer(type == "Yes"), bmi, age, glu, skin, bp))
# A normal model can draw a negative value, which has no log, so the logs are the columns.
liver <- with(pbc, data.frame(
  log_bili = log(bili), hepato = factor(hepato), age, sex = factor(sex, c("f", "m")), albumin,
  log_copper = log(copper), log_chol = log(chol), platelet
))
liver_terms <- "log_bili * hepato + age + sex + albumin + log_copper + log_chol + platelet"

# One long jomo chain drifts slowly, and its mean changes with the seed, so several are run.
by_jomo <- function(n_chains, m) {
  set.seed(1)
  table <- cbind(y = factor(pbc$stage), liver)[!is.na(pbc$stage), ]
  formula <- as.formula(paste("y ~", liver_terms))
  chains <- lapply(seq_len(n_chains), function(chain) {
    long <- quietly(jomo.polr(formula, table, nburn = 1000, nbetween = 100, nimp = m))
    split(long, long$Imputation)[-1]
  })
  probit <- function(table) MASS::polr(formula, table, method = "probit", Hess = TRUE)
  pooled("jomo.polr", do.call(c, chains), probit, rep(seq_len(n_chains), each = m))
}

results <- list(
  titanic = by_smcfcs(titanic, "logistic", "y ~ age * sex + passengerClass", 150, logistic),
  pima = by_smcfcs(pima, "logistic", "y ~ bmi * age + glu + skin + bp", 150, logistic),
  pbc_survival = by_smcfcs(
    cbind(time = pbc$time, event = as.integer(pbc$status == 2), liver),
    "coxph", paste("Surv(time, event) ~", liver_terms), 120, coxph
  ),
  pbc_stage = by_jomo(n_chains = 16, m = 15)
)
jsonlite::write_json(
  results, "tests/reference/agreement.json",
  digits = I(6), auto_unbox = TRUE, pretty = TRUE
)
