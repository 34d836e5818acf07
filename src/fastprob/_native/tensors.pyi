from typing import Any

import numpy as np
from numpy.typing import NDArray

def view_of(tensor: Any, dtype: np.dtype[Any]) -> NDArray[Any]: ...
