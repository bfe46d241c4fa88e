# Reference values for pooling. Run from the repository's root:
#   Rscript tests/reference/pooling.R
# The completed tables are synthetic and are stored with the values.
suppressPackageStartupMessages({
  library(mice)
  library(mitml)
})
set.seed(1)
n <- 80
full <- data.frame(
  x = round(rnorm(n), 2),
  z = round(rnorm(n), 2),
  g = factor(sample(c("a", "b", "c"), n, replace = TRUE))
)
eta <- with(full, 0.6 * x - 0.4 * z + 0.4 * x * z + 0.7 * (g == "c"))
full$amount <- round(eta + rnorm(n), 2)
full$event <- rbinom(n, 1, plogis(eta))
full$visits <- rpois(n, exp(eta / 2))
incomplete <- full
incomplete$x[sample(n, 24)] <- NA
incomplete$g[sample(n, 12)] <- NA
incomplete$amount[sample(n, 6)] <- NA
imputed <- mice(incomplete, m = 5, printFlag = FALSE)
tables <- complete(imputed, "all")

test_values <- function(row) {
  list(statistic = row[1], df = row[2:3], pvalue = row[4], riv = row[5])
}

mitml_d3 <- function(larger, smaller) testModels(larger, smaller, method = "D3")$test

# mitml has no D3 for a glm, so this is Meng and Rubin's formula on R's own deviances.
glm_d3 <- function(larger, smaller) {
  deviances <- function(fits) {
    pooled <- rowMeans(sapply(fits, coef))
    at_pooled <- function(fit) {
      mu <- fit$family$linkinv(drop(model.matrix(fit) %*% pooled))
      sum(fit$family$dev.resids(fit$y, mu, 1))
    }
    c(own = mean(sapply(fits, deviance)), pooled = mean(sapply(fits, at_pooled)))
  }
  gain <- deviances(smaller) - deviances(larger)
  m <- length(larger)
  k <- larger[[1]]$rank - smaller[[1]]$rank
  riv <- (m + 1) / (k * (m - 1)) * (gain[["own"]] - gain[["pooled"]])
  statistic <- gain[["pooled"]] / (k * (1 + riv))
  df <- 4 + (k * (m - 1) - 4) * (1 + (1 - 2 / (k * (m - 1))) / riv)^2
  c(statistic, k, df, pf(statistic, k, df, lower.tail = FALSE), riv)
}

reference <- function(fit, d3) {
  fits <- function(terms) lapply(tables, function(table) fit(terms, table))
  larger <- fits("x * z + g")
  pooled <- pool(as.mira(larger))
  rows <- summary(pooled, conf.int = TRUE)
  tests <- function(terms) {
    list(
      D1 = test_values(D1(as.mira(larger), as.mira(fits(terms)))$result),
      D3 = test_values(d3(larger, fits(terms)))
    )
  }
  list(
    terms = as.character(rows$term), estimate = rows$estimate, std_error = rows$std.error,
    df = rows$df, pvalue = rows$p.value, lower = rows$`2.5 %`, upper = rows$`97.5 %`,
    fmi = pooled$pooled$fmi, between = pooled$pooled$b,
    smaller = list(`x * z` = tests("x * z"), `x + z` = tests("x + z"))
  )
}

# Iterate to full precision: glm's default stops with the covariance one step behind.
exact <- glm.control(epsilon = 1e-14, maxit = 100)
fit_glm <- function(outcome, family) {
  function(terms, table) glm(reformulate(terms, outcome), family, table, control = exact)
}
fit_lm <- function(terms, table) lm(reformulate(terms, "amount"), table)

values <- list(
  long = complete(imputed, "long", include = TRUE),
  gaussian = reference(fit_lm, mitml_d3),
  binomial = reference(fit_glm("event", binomial), glm_d3),
  poisson = reference(fit_glm("visits", poisson), glm_d3)
)
jsonlite::write_json(
  values, "tests/reference/pooling.json",
  dataframe = "columns", digits = I(12), auto_unbox = TRUE, na = "null"
)
