"""The table of cases."""

# Name -> function that takes the name and writes the case into the working directory.
CASES = {}


def saved_by(write):
    """Makes a decorator for case builders whose result goes to `write(name, built)`."""

    def register(build):
        CASES[build.__name__] = lambda name: write(name, build())
        return build

    return register
