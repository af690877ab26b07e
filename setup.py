"""Hands the requirements, extras and commands in settings.ini to setuptools."""

from configparser import ConfigParser
from pathlib import Path

from setuptools import setup

settings = ConfigParser()
settings.read_string(Path(__file__).with_name("settings.ini").read_text(encoding="utf-8"))


def section(name: str) -> dict[str, list[str]]:
    return {key: value.strip().splitlines() for key, value in settings[name].items()}


setup(
    install_requires=section("requirements")["runtime"],
    extras_require=section("extras"),
    entry_points=section("entry_points"),
)
