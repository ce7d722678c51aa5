"""Runs a `GraphDef` on TensorFlow with as little around each op as TensorFlow allows."""

from typing import Any

import tensorflow as tf

from policyport.graph.ir import UntraceableError


def session_config(on_cpu: bool = True) -> Any:
    config = tf.compat.v1.ConfigProto(allow_soft_placement=True)
    # Without a pool of its own, the first session would size the one that all later ones share.
    config.session_inter_op_thread_pool.add(num_threads=1, global_name="policyport")
    if on_cpu:
        config.device_count["GPU"] = 0
    return config


def open_session(graph_def: Any, device: str = "CPU") -> tf.compat.v1.Session:
    on_cpu = device == "CPU"
    config = session_config(on_cpu)
    if on_cpu:
        config.experimental.executor_type = "SINGLE_THREADED_EXECUTOR"
        # The graph is folded already, and Grappler's oneDNN kernels take longer to start.
        config.graph_options.rewrite_options.disable_meta_optimizer = True
        config.graph_options.optimizer_options.opt_level = tf.compat.v1.OptimizerOptions.L0
    with tf.Graph().as_default() as graph, graph.device(None if on_cpu else f"/device:{device}"):
        try:
            tf.graph_util.import_graph_def(graph_def, name="")
        except ValueError as error:
            raise UntraceableError(f"its ops do not fit together ({str(error)[:200]!r})") from error
    return tf.compat.v1.Session(graph=graph, config=config)
