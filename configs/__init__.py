"""The shipped configs, installed as `msfd_jax.configs`."""
