"""`oarlock run -o`: many files through one model, into one file of results that a rerun goes on with."""
