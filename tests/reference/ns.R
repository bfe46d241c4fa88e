# Reference values for ns(). Run from the repository's root:
#   Rscript tests/reference/ns.R
library(splines)
set.seed(1)
x <- round(rlnorm(40, 1, 0.6), 1)  # skewed, with ties
x[c(3, 17)] <- NA
grid <- c(-2, 0.5, 1.3, 2.7, 4, 6.1, 15)  # includes points outside the boundary knots
bases <- list(
  "ns(x)" = ns(x),
  "ns(x, 2)" = ns(x, 2),
  "ns(x, df=3)" = ns(x, df = 3),
  "ns(x, df=6)" = ns(x, df = 6),
  "ns(x, knots=[4, 2])" = ns(x, knots = c(4, 2)),
  "ns(x, knots=[3, 3])" = ns(x, knots = c(3, 3)),
  "ns(x, df=3, lower_bound=1.5, upper_bound=5)" = ns(x, df = 3, Boundary.knots = c(1.5, 5))
)
values <- lapply(bases, function(basis) matrix(predict(basis, grid), length(grid)))
jsonlite::write_json(
  list(x = x, grid = grid, bases = values), "tests/reference/ns.json", digits = 12, na = "null"
)
