"""An ordinary Kopf operator. `kopf run` and `tidewheel run` both serve it."""

import kopf


@kopf.on.create("example.com", "v1", "greetings")
@kopf.on.update("example.com", "v1", "greetings")
def greet(spec, body, **_):
    text = f"Hello, {spec['name']}!"
    kopf.info(body, reason="Greeted", message=text)
    return {"text": text}


@kopf.on.delete("example.com", "v1", "greetings")
def farewell(spec, logger, **_):
    logger.info("Goodbye, %s.", spec["name"])
