data {
  int<lower=1> persons, items;
  array[items, persons] int<lower=0, upper=1> y;
  real<lower=0> slope_sd, intercept_sd;
}
parameters {
  matrix[persons, 1] ability;
  vector[items] discrimination, intercept;
}
model {
  to_vector(ability) ~ std_normal();
  discrimination ~ normal(0, slope_sd);
  intercept ~ normal(0, intercept_sd);
  // The GLM form has an analytic gradient, which spares an autodiff node for each response.
  for (j in 1:items) {
    y[j] ~ bernoulli_logit_glm(ability, intercept[j], discrimination[j:j]);
  }
}
