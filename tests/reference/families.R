# Writes families.json, the fits that tests/families/test_reference.py compares with.
# Run from this folder: Rscript families.R
library(MASS)
library(survival)

record <- function(params, se, fit) {
  list(params = unname(params), se = unname(se), log_likelihood = as.numeric(logLik(fit)))
}
errors <- function(fit) sqrt(diag(vcov(fit)))
plain <- function(fit) record(coef(fit), errors(fit), fit)
tight <- glm.control(epsilon = 1e-14, maxit = 200)
staged <- transform(subset(pbc, !is.na(stage)), stage = factor(stage), decades = age / 10)
stage_formula <- stage ~ decades + log(bili) + albumin
fits <- list()

fits$gaussian <- plain(lm(bwt ~ age + lwt * smoke, birthwt))
fits$`gaussian-origin` <- plain(lm(bwt ~ 0 + age + lwt, birthwt))
fits$`binomial-origin` <- plain(glm(low ~ 0 + age + lwt, binomial, birthwt, control = tight))

for (link in c("logit", "probit", "cloglog")) {
  fit <- glm(low ~ age + lwt * smoke, binomial(link), birthwt, control = tight)
  fits[[paste0("binomial-", link)]] <- plain(fit)
  fit <- polr(stage_formula, staged, method = sub("logit", "logistic", link), Hess = TRUE,
              control = list(reltol = 1e-15, maxit = 1000, ndeps = rep(1e-5, 6)))
  fits[[paste0("ordinal-", link)]] <- record(c(coef(fit), fit$zeta), errors(fit), fit)
}

# clm lists thresholds, nominal effects, then the rest, and adds nominal effects to thresholds.
fit <- ordinal::clm(stage ~ decades + albumin, nominal = ~ I(bili > 1), data = staged)
order <- c(7, 8, 4:6, 1:3)
sign <- rep(c(1, -1, 1), c(2, 3, 3))
fits$nonproportional <- record(sign * coef(fit)[order], errors(fit)[order], fit)

fit <- nnet::multinom(stage_formula, staged, reltol = 1e-15, maxit = 1000, Hess = TRUE, trace = FALSE)
fits$multinomial <- record(c(t(coef(fit))), errors(fit), fit)

fits$poisson <- plain(
  glm(Claims ~ as.integer(Age) + as.integer(Group) + offset(log(Holders)), poisson, Insurance,
      control = tight)
)
fit <- glm.nb(y ~ log(base) + trt + offset(log(period)), epil, control = glm.control(1e-12, 200))
fits$negbin <- record(c(coef(fit), log(fit$theta)), c(errors(fit), fit$SE.theta / fit$theta), fit)

fits$cox <- plain(coxph(Surv(time, status) ~ karno + age * trt, veteran))
fits$`cox-tied` <- plain(coxph(Surv(ceiling(time / 100), status) ~ karno + age * trt, veteran))
fit <- survreg(Surv(time, status) ~ karno + age * trt, veteran)
fits$weibull <- record(c(coef(fit), log(fit$scale)), errors(fit), fit)

jsonlite::write_json(fits, "families.json", digits = I(10), auto_unbox = TRUE, pretty = TRUE)
