"""A module for each package whose plain import proves too little. It is named as the package is.

It has a `load()`, and may have a `load_features()`: see `loading.load`.
"""
