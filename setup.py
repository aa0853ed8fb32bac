from setuptools import find_packages, setup

# These directories are beside the package in a checkout, and inside it in the wheel.
DATA_PACKAGES = {"signn_sj.datasets": "datasets", "signn_sj.zoo": "zoo"}

setup(
    packages=[*find_packages(include=["signn_sj", "signn_sj.*"]), *DATA_PACKAGES],
    package_dir={"signn_sj": "signn_sj", **DATA_PACKAGES},
)
