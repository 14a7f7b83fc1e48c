"""Hides the optional Kubernetes clients from Kopf. Importing them is most of its start-up time."""

import sys

if sys.orig_argv[1:3] == ["-m", "kopf"]:
    sys.modules.update(dict.fromkeys(["kubernetes", "kubernetes_asyncio", "pykube"]))
