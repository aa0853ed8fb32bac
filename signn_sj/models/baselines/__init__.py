"""The models that SiGNN is compared with. Each file begins with how it departs from its paper."""
