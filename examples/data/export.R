# Writes the example data from the R packages that publish it. Run it in this folder.
save <- function(frame, name) write.csv(frame, paste0(name, ".csv"), row.names = FALSE, quote = FALSE)
from <- function(name, package) get(data(list = name, package = package, envir = environment()))

save(MASS::mcycle, "mcycle")
save(setNames(from("titanium", "pracma"), c("temperature", "heat")), "titanium")
save(setNames(from("abdom", "gamlss.data")[c("x", "y")], c("weeks", "circumference")), "abdom")
save(with(survival::lung, data.frame(days = time, died = status - 1)), "lung")
save(with(ISLR::Wage, data.frame(year, age, education = substring(education, 4), wage = round(wage, 3))), "wage")
save(ISLR::Auto[c("mpg", "displacement", "horsepower", "weight", "acceleration", "year")], "auto")
save(subset(from("selenium", "drc"), type == 1 & conc > 0, c(conc, total, dead)), "selenium")
save(data.frame(year = c(time(Nile)), flow = c(Nile)), "nile")
belts <- data.frame(year = floor(time(Seatbelts) + 1e-6), month = cycle(Seatbelts), Seatbelts)
save(setNames(belts[c("year", "month", "DriversKilled", "kms", "law")], c("year", "month", "killed", "kms", "law")), "seatbelts")
