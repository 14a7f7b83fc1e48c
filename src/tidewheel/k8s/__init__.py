"""Typed classes for the built-in kinds, in one module for each group and version, such as `tidewheel.k8s.apps.v1`.

The modules are generated from the OpenAPI documents of Kubernetes. Their names and descriptions are Copyright The
Kubernetes Authors, and are used under the Apache License 2.0, which is in the file `LICENSE` beside this one.
"""
