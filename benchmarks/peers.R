# Time one R imputer on a table that speed.py wrote, and print the seconds.
# Usage: Rscript peers.R PEER TABLE.csv FAMILY FORMULA IMPUTATIONS SWEEPS

arguments <- commandArgs(trailingOnly = TRUE)
peer <- arguments[1]
table <- read.csv(arguments[2])
family <- arguments[3]
imputations <- as.integer(arguments[5])
sweeps <- as.integer(arguments[6])
if (!requireNamespace(peer, quietly = TRUE)) quit(status = 3)
suppressMessages(library(survival))

response <- if (family == "cox") "Surv(time, event)" else "y"
formula <- paste(response, "~", arguments[4])
methods <- ifelse(colSums(is.na(table)) > 0, "norm", "")
run <- switch(peer,
  smcfcs = function() {
    type <- c(gaussian = "lm", binomial = "logistic", cox = "coxph")[[family]]
    smcfcs::smcfcs(table, type, formula, methods, m = imputations, numit = sweeps)
  },
  mice = function() mice::mice(table, m = imputations, method = methods, maxit = sweeps),
  jomo = function() {
    table$y <- factor(table$y)
    jomo::jomo.polr(as.formula(formula), table, nburn = sweeps, nbetween = sweeps, nimp = imputations)
  }
)
set.seed(0)
seconds <- system.time(capture.output(suppressWarnings(run())))[["elapsed"]]
cat(seconds, "\n")
