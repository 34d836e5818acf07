import subprocess
import sys
from importlib.util import find_spec

import pytest

# In a process of its own: once JAX has started its threads, it warns at every later fork.
SCRIPT = """
import jax.numpy as jnp, numpy as np, fastprob as fp
from fastprob._validation.checks import as_floats

x = jnp.asarray(np.arange(600, dtype=np.float32).reshape(6, 100) % 7)
assert as_floats(x, "x").ctypes.data == x.unsafe_buffer_pointer()
np.testing.assert_array_equal(fp.softmax(x), fp.softmax(np.array(x)), strict=True)
np.testing.assert_array_equal(fp.softmax(x.astype(jnp.bfloat16)), fp.softmax(x), strict=True)
assert fp.cross_entropy_loss(x, jnp.arange(6)) == fp.cross_entropy_loss(x, range(6))
"""


@pytest.mark.skipif(not find_spec("jax"), reason="JAX is not installed")
def test_kernels_read_a_jax_array_in_place():
    run = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
