# Values for tests/analysis/test_survey.py. Run from the repository root:
#   Rscript tests/reference/survey.R
suppressMessages({library(survey); library(jsonlite)})
set.seed(1)
n <- 160
d <- data.frame(stratum = rep(1:5, c(24, 24, 32, 40, 40)), psu = sample(1:4, n, TRUE))
effect <- rnorm(20, sd = 0.5)[4 * (d$stratum - 1) + d$psu]
d$x <- round(rnorm(n) + effect, 2)
d$t <- rbinom(n, 1, 0.5)
eta <- 0.6 * d$x + 0.7 * d$t + effect
d$gaussian <- round(eta + rnorm(n), 2)
d$binomial <- rbinom(n, 1, plogis(eta))
d$poisson <- rpois(n, exp(eta / 2))
d$ordinal <- findInterval(eta + rlogis(n), c(-1, 0.3, 1.5))
d$time <- round(rexp(n, exp(eta / 2)), 4) + 0.0001
d$event <- rbinom(n, 1, 0.8)
d$w <- round(exp(0.3 * d$gaussian + rnorm(n, sd = 0.3)) * 50 * d$stratum)
d$domain <- d$x > -0.3 & !(d$stratum == 2 & d$psu == 1)
design <- svydesign(~psu, strata = ~stratum, weights = ~w, data = d, nest = TRUE)
tight <- glm.control(epsilon = 1e-14, maxit = 100)
summarise <- function(fit, design) {
  list(params = unname(coef(fit)), bse = unname(sqrt(diag(vcov(fit)))), df = degf(design))
}
fit_linear <- function(design) summarise(svyglm(gaussian ~ x * t, design), design)
logistic <- svyglm(binomial ~ x * t, design, family = quasibinomial(), control = tight)
ordinal <- svyolr(factor(ordinal) ~ x * t, design, control = list(reltol = 1e-15, maxit = 1000))
means <- svymean(~x, design)
values <- list(
  data = d,
  gaussian = fit_linear(design),
  binomial = summarise(logistic, design),
  probit = summarise(svyglm(binomial ~ x * t, design, family = quasibinomial("probit"), control = tight), design),
  poisson = summarise(svyglm(poisson ~ x * t, design, family = quasipoisson(), control = tight), design),
  ordinal = summarise(ordinal, design),
  cox = summarise(svycoxph(Surv(time, event) ~ x * t, design), design),
  domain = fit_linear(subset(design, domain)),
  weights = fit_linear(svydesign(~1, weights = ~w, data = d)),
  strata = fit_linear(svydesign(~1, strata = ~stratum, weights = ~w, data = d)),
  cluster = fit_linear(svydesign(~stratum, weights = rep(1, n), data = d)),
  x = list(mean = unname(coef(means)), se = c(SE(means)), sd = sqrt(c(coef(svyvar(~x, design)))[[1]]))
)
write_json(values, "tests/reference/survey.json", digits = 10, dataframe = "columns", auto_unbox = TRUE)
