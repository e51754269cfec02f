"""The tests use the installed package. `cargo xtask python` installs it and runs them."""

import os

# They are for the ranks of a torchrun job.
collect_ignore = [] if "TORCHELASTIC_RUN_ID" in os.environ else ["ranks"]
