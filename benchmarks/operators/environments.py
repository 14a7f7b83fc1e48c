import tidewheel.environments
import tidewheel.pools  # noqa: F401
