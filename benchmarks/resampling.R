# Impute the replicates that resampling.py wrote, with mice.
# Usage: Rscript resampling.R DIRECTORY METHOD IMPUTATIONS NOMINAL ORDERED NUMBER...
# METHOD is "default" or a mice method. NOMINAL and ORDERED list factors, separated by spaces.
# Reads NUMBER.csv, writes NUMBER_imputed.csv, and prints each replicate's CPU seconds.

arguments <- commandArgs(trailingOnly = TRUE)
directory <- arguments[1]
method <- if (arguments[2] == "default") NULL else arguments[2]
imputation_count <- as.integer(arguments[3])
nominal_columns <- strsplit(arguments[4], " ")[[1]]
ordered_columns <- strsplit(arguments[5], " ")[[1]]
invisible(lapply(c("mice", "rpart", "nnet"), loadNamespace))

for (number in arguments[-(1:5)]) {
  table <- read.csv(file.path(directory, paste0(number, ".csv")))
  table[nominal_columns] <- lapply(table[nominal_columns], factor)
  table[ordered_columns] <- lapply(table[ordered_columns], ordered)
  if ("event" %in% names(table)) {
    table$hazard <- mice::nelsonaalen(table, time, event)
    table$time <- NULL
  }
  timing <- system.time(imputed <- mice::mice(
    table,
    m = imputation_count, method = method, seed = as.integer(number), printFlag = FALSE
  ))
  output_path <- file.path(directory, paste0(number, "_imputed.csv"))
  write.csv(mice::complete(imputed, "long"), output_path, row.names = FALSE)
  cat(timing[["user.self"]] + timing[["sys.self"]], "\n")
}
