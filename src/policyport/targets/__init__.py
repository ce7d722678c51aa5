"""One folder for each place where a `Program` can run. `formats.py` lists them.

ops.py      `SUPPORT`: the ops that it runs, spells out or lacks. It imports no runtime.
writer.py   for a file: `write(program, job)`, which gives an `Artifact`
engine.py   for a file: `ENGINE(content, shown, seed)`, a `FileEngine`
"""
