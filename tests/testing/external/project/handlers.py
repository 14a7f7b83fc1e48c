from tidewheel import kopf


@kopf.on.delete("configmaps", labels={"held": "yes"})
def deleted(**_):
    pass
