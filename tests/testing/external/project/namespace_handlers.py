from tidewheel import kopf


@kopf.on.event("namespaces")
def seen(**_):
    pass
