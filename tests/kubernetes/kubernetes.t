#!/usr/bin/python3
"""The kubernetes backend on a real cluster of two nodes, under the shipped role. The modules share that cluster."""
import importlib
import os
import sys

sys.path.insert(0, os.path.dirname(os.path.realpath(__file__)) + "/../lib")
from tap import main

for module in "suites", "network", "credentials", "failures":
    importlib.import_module(module)
main()
