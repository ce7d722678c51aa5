"""Hands each item of a tensor list to its reader, so that an unrolled RNN needs no list.

It must not fire where an index or the list's length is not a constant, or an item was never set.
"""

from policyport.graph.ir import Node, Tensor
from policyport.graph.ops import op


def forward_items(node: Node) -> Tensor | None:
    if node.op == "TensorListGetItem" and node.inputs[1].value is not None:
        return _item(node.inputs[0], int(node.inputs[1].value))
    if node.op == "TensorListStack" and (length := _length(node.inputs[0])):
        items = [_item(node.inputs[0], index) for index in range(length)]
        return None if None in items else op("Pack", items)
    return None


def _item(items: Tensor, index: int) -> Tensor | None:
    while items.op == "TensorListSetItem":
        items, position, item = items.node.inputs
        if position.value is None:
            return None
        if position.value == index:
            return item
    if items.op != "TensorListFromTensor":
        return None
    stacked = items.node.inputs[0]
    return op("StridedSlice", stacked, [index], [index + 1], [1], shrink_axis_mask=1)


def _length(items: Tensor) -> int | None:
    while items.op == "TensorListSetItem":
        if items.node.attrs.get("resize_if_index_out_of_bounds"):
            return None
        items = items.node.inputs[0]
    length = items.node.inputs[1].value if items.op == "TensorListReserve" else None
    return None if length is None else int(length)
