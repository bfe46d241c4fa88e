# Writes survival.json, the values that tests/analysis/test_survival_reference.py compares with.
# Run from this directory: Rscript survival.R
library(survival)

cohort <- subset(mgus2, !is.na(hgb) & !is.na(mspike))
cohort <- transform(
  cohort,
  months = ifelse(pstat == 1, ptime, futime), status = ifelse(pstat == 1, 1, 2 * death),
  entry = 12 * age, weight = 1 + id %% 3, site = id %% 4
)
cohort$exit <- cohort$entry + cohort$months
new_rows <- data.frame(
  age = c(60, 80), sex = factor(c("F", "M")), hgb = c(14, 11), mspike = c(0.5, 2)
)
record_fit <- function(fit) list(params = unname(coef(fit)), se = unname(sqrt(diag(vcov(fit)))))
record_curves <- function(fit, times, ...) {
  curves <- lapply(1:2, function(i) {
    summary(survfit(fit, new_rows[i, ], conf.type = "log-log", ...), times = times)
  })
  fields <- c(estimate = "surv", curve_se = "std.err", lower = "lower", upper = "upper")
  c(record_fit(fit), lapply(fields, function(field) unlist(lapply(curves, `[[`, field))))
}
values <- list()

fit <- coxph(Surv(months, status > 0) ~ age + hgb + mspike, cohort)
values$plain <- record_curves(fit, c(12, 60, 200))
fit <- coxph(Surv(months, status > 0) ~ age + hgb + mspike + strata(sex), cohort)
values$strata <- record_curves(fit, c(12, 60, 200))
fit <- coxph(Surv(entry, exit, status > 0) ~ hgb + mspike + strata(sex), cohort)
values$entry <- record_curves(fit, c(800, 900, 1000))
values$start <- record_curves(fit, c(800, 900, 1000), start.time = 780.5)

event_ranks <- ecdf(cohort$exit[cohort$status > 0])
values$trend <- unname(cox.zph(fit, transform = function(t) event_ranks(t))$table[1:2, "chisq"])

values$two_strata <- record_fit(
  coxph(Surv(entry, exit, status == 2) ~ hgb * mspike + strata(sex, site), cohort)
)
values$weighted <- record_fit(coxph(
  Surv(entry, exit, status > 0) ~ hgb + mspike + strata(sex), cohort,
  weights = weight, id = id, robust = TRUE
))

# Multi-state curves use Breslow's increments, which equal Efron's once the ties are broken.
cohort$untied <- cohort$months + cohort$id / 1e4
fit <- coxph(Surv(untied, factor(status)) ~ age + hgb + mspike, cohort, id = id, robust = FALSE)
states <- summary(survfit(fit, new_rows), times = c(12, 60, 200))$pstate
values$competing <- c(record_fit(fit), list(estimate = c(aperm(states[, , 2:3], c(1, 3, 2)))))

jsonlite::write_json(values, "survival.json", digits = 10, pretty = TRUE)
