"""`tf.contrib.rnn`. The block cells were quicker kernels for the same sums and variables."""

from typing import Any

import tensorflow as tf

from ..._core.hints import DTypeLike, Reuse
from ..namespaces import pick
from ..old_keras import cell_class

_CELLS = (
    "BasicLSTMCell BasicRNNCell DeviceWrapper DropoutWrapper GRUCell LSTMCell LSTMStateTuple "
    "MultiRNNCell RNNCell ResidualWrapper"
)


def members() -> dict[str, object]:
    """The names in the package. The cells' base classes depend on what is installed."""
    cells = {name: cell_class(name) for name in _CELLS.split()}
    lstm: Any = cells["LSTMCell"]
    gru: Any = cells["GRUCell"]

    class LSTMBlockCell(lstm):
        def __init__(
            self,
            num_units: int,
            forget_bias: float = 1.0,
            cell_clip: float | None = None,
            use_peephole: bool = False,
            dtype: DTypeLike | None = None,
            reuse: Reuse = None,
            name: str = "lstm_cell",
        ) -> None:
            super().__init__(
                num_units,
                use_peepholes=use_peephole,
                cell_clip=cell_clip if cell_clip is not None and cell_clip > 0 else None,
                forget_bias=forget_bias,
                reuse=reuse,
                name=name,
                dtype=dtype,
            )

    class GRUBlockCellV2(gru):
        def __init__(
            self,
            num_units: int | None = None,
            cell_size: int | None = None,
            reuse: Reuse = None,
            name: str = "gru_cell",
        ) -> None:
            if (num_units is None) == (cell_size is None):
                raise ValueError("GRUBlockCellV2 takes either num_units or cell_size.")
            super().__init__(num_units or cell_size, reuse=reuse, name=name)

    return {
        **cells,
        **pick(tf.compat.v1.nn, "static_bidirectional_rnn static_rnn static_state_saving_rnn"),
        "GRUBlockCellV2": GRUBlockCellV2,
        "LSTMBlockCell": LSTMBlockCell,
    }
