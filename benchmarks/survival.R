# Prints smcfcs's pooled cause-specific coefficients, their Monte Carlo errors, and its CPU seconds.
# Usage: Rscript survival.R table.csv imputation_count
suppressPackageStartupMessages({
  library(smcfcs)
  library(survival)
})
arguments <- commandArgs(trailingOnly = TRUE)
table <- read.csv(arguments[1])
imputation_count <- as.integer(arguments[2])
formulas <- sprintf("Surv(time, status == %d) ~ x + z", 1:2)
set.seed(0)
seconds <- system.time(capture.output(imputed <- suppressWarnings(smcfcs(
  table, "compet", formulas, method = ifelse(names(table) == "x", "norm", ""), m = imputation_count
))))[["user.self"]]
estimates <- sapply(imputed$impDatasets, function(completed) {
  sapply(formulas, function(formula) coef(coxph(as.formula(formula), completed)))
})
cat(rowMeans(estimates), apply(estimates, 1, sd) / sqrt(imputation_count), seconds, "\n")
