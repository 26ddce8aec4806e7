# Writes the reference values that the tests compare with, so that they need no R. Run it in this folder.
# Made with R 4.5, splines2 0.5 and mgcv 1.9.
suppressMessages({library(splines); library(splines2); library(mgcv); library(jsonlite)})
write <- function(value, name) write_json(value, paste0(name, ".json"), digits = I(15), auto_unbox = TRUE, na = "null")
plain <- function(m) matrix(as.numeric(m), nrow(m))

# ---- Bases: each case is a family, its options and its matrix at x.
x <- c(-1, -0.3, 0.2, 0.45, 1.3, 2.6, 3)
ends <- c(-1, 3)
cases <- list()
add <- function(family, knots, matrix, ..., derivative = 0, integral = FALSE) {
  cases[[length(cases) + 1]] <<- list(family = family, knots = I(as.numeric(knots)), options = list(...),
                                      derivative = derivative, integral = integral, matrix = plain(matrix))
}
for (intercept in c(TRUE, FALSE)) {
  for (m in 0:4) {
    k <- c(0.2, 0.9, 1.1, 2.5)[seq_len(m)]
    add("natural", k, ns(x, knots = k, Boundary.knots = ends, intercept = intercept), intercept = intercept)
  }
  for (degree in 1:3) {
    k <- if (degree == 2) c(0.2, 0.9, 0.9, 2.5) else c(0.2, 0.9, 1.1, 2.5)
    make <- function(f, ...) f(x, knots = k, degree = degree, Boundary.knots = ends, intercept = intercept, ...)
    add("bspline", k, make(bs), degree = degree, intercept = intercept)
    families <- list(bspline = bSpline, mspline = mSpline, ispline = iSpline, cspline = cSpline)
    for (name in names(families)) for (order in if (intercept) 0:degree else 0)
      add(name, k, make(families[[name]], derivs = order), degree = degree, intercept = intercept, derivative = order)
    for (name in c("bspline", "mspline")) {
      add(name, k, make(families[[name]], integral = TRUE), degree = degree, intercept = intercept, integral = TRUE)
      if (degree == 2) next
      for (order in 0:1)
        add(name, k, make(families[[name]], periodic = TRUE, derivs = order), degree = degree, intercept = intercept,
            period = 4, derivative = order)
      add(name, k, make(families[[name]], periodic = TRUE, integral = TRUE), degree = degree, intercept = intercept,
          period = 4, integral = TRUE)
    }
  }
}
k <- c(0.2, 1.3)
add("step", k, model.matrix(~ 0 + cut(x, c(-Inf, k, Inf))), closed = "right")
add("step", k, model.matrix(~ 0 + cut(x, c(-Inf, k, Inf), right = FALSE)), closed = "left")
skewed <- exp(sin(1:40) * 2)
write(list(x = x, boundary = ends, cases = cases, skewed = skewed, poly = plain(predict(poly(skewed, 5), x)),
           quantile_knots = as.numeric(attr(bs(skewed, df = 9, intercept = TRUE), "knots")),
           natural_outside = plain(ns(c(-3, 5), knots = k, Boundary.knots = ends, intercept = TRUE))), "bases")

# ---- Fits. The tests build the same data from the same formulas.
i <- 0:199
x <- ((i * 0.6180339887498949) %% 1)^1.5 * 10
e <- sin(i^2)
y <- sin(x) + 0.1 * x + 0.4 * e
w <- 1 + (i %% 3)
new <- data.frame(x = c(0.5, 2, 4.4, 9))
k <- c(2, 4, 7)

report <- function(formula) {
  fit <- lm(formula, weights = w)
  s <- summary(fit)
  list(coef = unname(coef(fit)), coef_se = unname(s$coefficients[, 2]), t_values = unname(s$coefficients[, 3]),
       p_values = unname(s$coefficients[, 4]), sigma = s$sigma, r2 = s$r.squared, adj_r2 = s$adj.r.squared,
       f_statistic = unname(s$fstatistic[1]), df_resid = fit$df.residual, rss = deviance(fit),
       loglik = as.numeric(logLik(fit)), aic = AIC(fit), bic = BIC(fit), cov = plain(vcov(fit)),
       se = unname(predict(fit, new, se.fit = TRUE)$se.fit),
       confidence = plain(predict(fit, new, interval = "confidence", level = 0.9)),
       prediction = plain(predict(fit, new, interval = "prediction", weights = 2)))
}
hinge <- function(x) outer(x, k, function(x, k) pmax(x - k, 0)^2)
region <- function(x) cut(x, c(-Inf, k, Inf), right = FALSE)
cycle <- function(x) bSpline(x, knots = k, Boundary.knots = c(0, 8), periodic = TRUE)
nested <- anova(lm(y ~ x), lm(y ~ poly(x, 3)), lm(y ~ bs(x, knots = 4)), lm(y ~ bs(x, knots = k)))
write(list(new = new$x, anova = list(df_resid = nested$Res.Df, rss = nested$RSS, f = nested$F, p = nested$`Pr(>F)`), fits = list(
  bs = report(y ~ bs(x, df = 7)), ns = report(y ~ ns(x, df = 5)), poly = report(y ~ poly(x, 4)),
  powers = report(y ~ poly(x, 3, raw = TRUE)), truncated = report(y ~ x + I(x^2) + hinge(x)),
  piecewise = report(y ~ x * region(x)), step = report(y ~ region(x)),
  mspline = report(y ~ mSpline(x, knots = k)), ispline = report(y ~ iSpline(x, knots = k, degree = 2)),
  ispline_dropped = report(y ~ iSpline(x, knots = k, degree = 2, intercept = FALSE)),
  cspline = report(y ~ x + cSpline(x, knots = k, degree = 1)),
  cspline_dropped = report(y ~ x + cSpline(x, knots = k, degree = 1, intercept = FALSE)),
  periodic = report(y ~ cycle(x)),
  fourier = report(y ~ sinpi(x / 3) + cospi(x / 3) + sinpi(2 * x / 3) + cospi(2 * x / 3)),
  rbf = report(y ~ exp(-outer(x, k, "-")^2 / 4)))), "lm")

# ---- Smooths, on knots that both sides are given.
tight <- gam.control(epsilon = 1e-10, newton = list(conv.tol = 1e-9))
smooth <- function(formula, knots, method) {
  fit <- gam(formula, knots = knots, method = method, control = tight, weights = w)
  p <- predict(fit, new, se.fit = TRUE)
  list(curve = as.numeric(p$fit), se = as.numeric(p$se.fit), edf = sum(fit$edf), sigma = sqrt(fit$sig2),
       deviance = deviance(fit))
}
cr <- list(x = c(0, 0.5, 1, 2, 3, 4.5, 6, 7, 8.5, 10))
smooths <- list()
for (by in c("reml", "gcv")) {
  method <- c(reml = "REML", gcv = "GCV.Cp")[[by]]
  smooths[[by]] <- list(
    cr = smooth(y ~ s(x, bs = "cr", k = 10), cr, method),
    cc = smooth(y ~ s(x, bs = "cc", k = 10), cr, method),
    ps = smooth(y ~ s(x, bs = "ps", k = 13), list(x = -3:13), method),
    ps3 = smooth(y ~ s(x, bs = "ps", k = 13, m = c(2, 3)), list(x = -3:13), method))
}
write(smooths, "mgcv")

# ---- Other families, and additive models.
uniform <- (i^2 * 0.7548776662466927 + 0.3) %% 1
z <- (i * 0.4142135623730951) %% 1
g <- factor(c("a", "b", "c")[1 + (i %/% 2) %% 3])
exposure <- log(1 + i %% 4)
eta <- sin(x) + 2 * (z - 0.5)^2 + 0.4 * (g == "b")
trials <- 1 + i %% 5
data <- data.frame(x, z, g, w, exposure, trials, v = cos(i), gaussian = eta + 0.3 * x * z + 0.4 * e,
                   binomial = qbinom(uniform, trials, plogis(2 * eta - 1)) / trials,
                   poisson = qpois(uniform, exp(eta + exposure)), gamma = qgamma(uniform, 4, 4 / exp(eta)))
new <- data.frame(new, z = c(0.1, 0.9, 0.5, 0.3), g = c("a", "b", "c", "b"), v = c(1, -0.5, 0.2, 0), exposure = 0)
glm_report <- function(fit) {
  s <- summary(fit)
  p <- predict(fit, new, se.fit = TRUE)
  list(coef = unname(coef(fit)), coef_se = unname(s$coefficients[, 2]), p_values = unname(s$coefficients[, 4]),
       deviance = deviance(fit), null_deviance = fit$null.deviance, aic = AIC(fit), sigma = sqrt(s$dispersion),
       curve = unname(p$fit), se = unname(p$se.fit))
}
exact <- glm.control(epsilon = 1e-15, maxit = 200)
knots <- c(cr, list(z = c(0, 0.2, 0.4, 0.6, 0.8, 1)))
small <- list(x = c(0, 2, 4, 7, 10), z = c(0, 0.3, 0.6, 1))
families <- list(gaussian = gaussian(), binomial = binomial(), poisson = poisson(), gamma = Gamma("log"))
models <- list()
for (name in names(families)) {
  data$y <- data[[name]]
  data$weight <- if (name == "binomial") trials else if (name == "poisson") 1 + 0 * w else w
  data$o <- if (name == "poisson") exposure else 0
  family <- families[[name]]
  additive <- function(formula, knots) {
    fit <- gam(formula, family, data, weights = weight, offset = o, knots = knots, method = "REML", control = tight)
    p <- predict(fit, new, se.fit = TRUE)
    list(curve = as.numeric(p$fit), se = as.numeric(p$se.fit), edf = sum(fit$edf), term_edf = I(as.numeric(summary(fit)$edf)),
         spread = sd(fit$linear.predictors), term_p = I(as.numeric(summary(fit)$s.pv)))
  }
  new$o <- 0
  models[[name]] <- list(
    glm = glm_report(glm(y ~ ns(x, knots = k) + offset(o), family, data, weights = weight, control = exact)),
    glm_additive = glm_report(glm(y ~ g + z + ns(x, knots = k) + offset(o), family, data, weights = weight, control = exact)),
    one = additive(y ~ s(x, bs = "cr", k = 10), cr),
    two = additive(y ~ s(x, bs = "cr", k = 10) + s(z, bs = "cr", k = 6) + g, knots),
    by = additive(y ~ g + s(x, bs = "cr", k = 10, by = g) + s(z, bs = "cr", k = 6, by = v), knots),
    tensor = additive(y ~ te(x, z, k = c(5, 4)) + g, small))
}
write(list(data = as.list(data[c("z", "g", "v", "exposure", "trials", names(families))]), new = as.list(new), models = models), "families")
