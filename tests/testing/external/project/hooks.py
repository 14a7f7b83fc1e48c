from crates import Crate

import tidewheel as tw


@tw.validator(Crate)
def check(crate, admission):
    pass
