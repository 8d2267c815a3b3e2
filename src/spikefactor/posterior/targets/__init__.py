"""A model's log-posterior as a function of one flat point, which is what the samplers see."""
