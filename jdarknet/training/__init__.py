"""The schedule, the update rule, the step, and the loop around them."""
