"""Reading jaxprs: what kernels can take over from the equations around them."""
